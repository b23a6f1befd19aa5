#!/usr/bin/env bash
# Trains one config on a Slurm cluster. Before its time limit the job saves and requeues itself, and it then resumes
# from OUTPUT_DIR, which all nodes must see. Each node has a process for each GPU, or NPROC processes.
#   sbatch scripts/train.slurm configs/paper/motifs_scr/sgdet.yaml [KEY VALUE ...]
#SBATCH --job-name=sgg
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=2
#SBATCH --cpus-per-task=12
#SBATCH --time=24:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

export TORCH_ELASTIC_SHUTDOWN_TIMEOUT=600  # seconds in which to save; torchrun's default is 30
export SRUN_CPUS_PER_TASK=${SLURM_CPUS_PER_TASK:-1}
first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)

is_out_of_time=false
ask_to_save() {
  is_out_of_time=true
  scancel --signal=TERM "$SLURM_JOB_ID"  # reaches the training, and not this script
}
trap ask_to_save USR1

srun python -m torch.distributed.run --nnodes="$SLURM_NNODES" --nproc_per_node="${NPROC:-gpu}" \
  --rdzv_backend=c10d --rdzv_id="$SLURM_JOB_ID" --rdzv_endpoint="$first_node:$((20000 + SLURM_JOB_ID % 20000))" \
  -m maskrcnn_benchmark train --config-file "$1" "${@:2}" &
training=$!

status=0
wait "$training" || status=$?
if $is_out_of_time; then
  wait "$training" || true  # the signal broke off the first wait
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
