# The second of four runs: the best detector of the first goes on at a tenth of the rates.
_BASE_: detector.yaml
OUTPUT_DIR: checkpoints/egtr/detector_low_rate
MODEL:
  WEIGHT: checkpoints/egtr/detector/model_best.pth
SOLVER:
  BASE_LR: 0.0000003125
  MAX_ITER: 90000
