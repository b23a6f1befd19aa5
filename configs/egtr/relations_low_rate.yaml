# The last of four runs: the best model of the third goes on at a tenth of the rates.
_BASE_: relations.yaml
OUTPUT_DIR: checkpoints/egtr/relations_low_rate
MODEL:
  WEIGHT: checkpoints/egtr/relations/model_best.pth
SOLVER:
  BASE_LR: 0.0000003125
  MAX_ITER: 22500
