#!/usr/bin/env bash
# Trains every row of one of the paper's tables, then prints our figures beside the paper's.
#   scripts/table.sh NUMBER [KEY VALUE ...] [--jobs N | --slurm NAME=VALUE ...] [--dry-run]
# ROWS is a regular expression that picks rows, such as 'motifs.*/predcls'. RUNS is where they are kept, NPROC the
# processes of each run, and ZERO_SHOT the list of zero-shot triplets if it is not in datasets/vg.
# Finished rows are passed over, and an interrupted one resumes.
set -euo pipefail
number=${1:?usage: scripts/table.sh NUMBER [KEY VALUE ...] [--jobs N | --slurm NAME=VALUE ...] [--dry-run]}
exec python -m maskrcnn_benchmark table "$number" --train --runs "${RUNS:-checkpoints/paper}" --rows "${ROWS:-}" \
  ${NPROC:+--nproc "$NPROC"} ${ZERO_SHOT:+TEST.ZERO_SHOT_TRIPLETS "$ZERO_SHOT"} "${@:2}"
