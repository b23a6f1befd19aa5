#!/usr/bin/env bash
# Trains one config on a Slurm cluster. A job that is requeued resumes from OUTPUT_DIR, which all nodes must see.
#   sbatch scripts/train.slurm configs/paper/motifs_scr/sgdet.yaml [KEY VALUE ...]
#SBATCH --job-name=sgg
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=2
#SBATCH --cpus-per-task=12
#SBATCH --time=24:00:00
#SBATCH --signal=TERM@120
#SBATCH --requeue
set -euo pipefail
first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)
srun python -m torch.distributed.run --nnodes="$SLURM_NNODES" --nproc_per_node=gpu \
  --rdzv_backend=c10d --rdzv_id="$SLURM_JOB_ID" --rdzv_endpoint="$first_node:$((20000 + SLURM_JOB_ID % 20000))" \
  -m maskrcnn_benchmark train --config-file "$1" "${@:2}"
