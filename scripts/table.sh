#!/usr/bin/env bash
# Trains every row of one of the paper's tables, then prints our figures beside the paper's.
#   scripts/table.sh NUMBER [KEY VALUE ...]
# ROWS is a regular expression that picks rows, such as 'motifs.*/predcls'. RUNS is where they are kept.
# A finished row is only tested again, and an interrupted one resumes.
set -euo pipefail
number=${1:?usage: scripts/table.sh NUMBER [KEY VALUE ...]}
runs=${RUNS:-checkpoints/paper}
zero_shot=${ZERO_SHOT:-datasets/vg/zeroshot_triplet.pytorch}
rows=$(python -m maskrcnn_benchmark table "$number" --list | grep -E -- "${ROWS:-.}") ||
  { echo "No row of Table $number matches ROWS='${ROWS:-}'" >&2; exit 1; }

trap "exit 130" INT TERM
failed=()
for row in $rows; do
  settings=(OUTPUT_DIR "$runs/$row")
  if [[ $row != */open_images* && -f $zero_shot ]]; then
    settings+=(TEST.ZERO_SHOT_TRIPLETS "$zero_shot")
  fi
  bash "$(dirname "$0")/train.sh" "configs/paper/$row.yaml" "${settings[@]}" "${@:2}" || failed+=("$row")
done
python -m maskrcnn_benchmark table "$number" --runs "$runs"
if ((${#failed[@]})); then
  echo "Failed: ${failed[*]}" >&2
  exit 1
fi
