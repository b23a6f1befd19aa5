# SQUAT as published, with bi-level resampling.
# The published figures were tested with other shares than those of training, which TEST_RHO and TEST_BETA set.
_BASE_: ../base.yaml
OUTPUT_DIR: checkpoints/paper/squat/predcls
DTYPE: float32
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: SquatPredictor
    CONTEXT_POOLING_DIM: 2048
    BATCH_SIZE_PER_IMAGE: 1000
    SQUAT:
      TEST_RHO: 0.5
      TEST_BETA: 1.0
    SAMPLER:
      NAME: bilevel
      BILEVEL:
        REPEAT_FACTOR: 0.1
        INSTANCE_DROP_RATE: 0.9
SOLVER:
  BASE_LR: 0.001
  WEIGHT_DECAY: 0.00001
  MAX_ITER: 70000
  VAL_PERIOD: 1000
  SCHEDULE:
    FACTOR: 0.5
    MAX_DECAY_STEP: 2
