# EGTR on Visual Genome, for 8 GPUs: the third of four runs, which docs/one-stage.md lists. An epoch is 900 steps.
_BASE_: detector.yaml
OUTPUT_DIR: checkpoints/egtr/relations
INPUT:
  AUGMENTATION: none
MODEL:
  WEIGHT: checkpoints/egtr/detector_low_rate/model_best.pth
  EGTR:
    AUXILIARY_LOSSES: false
    RELATION_WEIGHT: 15
    CONNECTIVITY_WEIGHT: 30
    DETECTOR_LR_FACTOR: 0.01
    BACKBONE_LR_FACTOR: 0.001
    RECOMPUTE: true  # in place of the authors' two accumulated steps
    OBJECT_SCORES: softmax
SOLVER:
  IMS_PER_BATCH: 64  # which makes the rate 2e-4
  MAX_ITER: 45000
  VAL_METRIC: ""
  VAL_PERIOD: 900
  CHECKPOINT_PERIOD: 900
