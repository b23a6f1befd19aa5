#!/usr/bin/env bash
# Trains one config on all GPUs of this machine, or on NPROC processes.
#   scripts/train.sh configs/paper/motifs_scr/sgdet.yaml [KEY VALUE ...]
set -euo pipefail
config=${1:?usage: scripts/train.sh CONFIG [KEY VALUE ...]}
processes=${NPROC:-$(python -c 'import torch; print(max(1, torch.cuda.device_count()))')}
exec python -m torch.distributed.run --standalone --nproc_per_node="$processes" \
  -m maskrcnn_benchmark train --config-file "$config" "${@:2}"
