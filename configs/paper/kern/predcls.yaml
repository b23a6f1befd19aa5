# KERN, with its authors' solver.
# The authors train at a constant rate and lower it by hand. A plateau schedule stands in for that.
_BASE_: ../base.yaml
OUTPUT_DIR: checkpoints/paper/kern/predcls
DTYPE: float32
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: KERNPredictor
    PREDICT_USE_BIAS: false
SOLVER:
  OPTIMIZER: AdamW
  IMS_PER_BATCH: 2
  BASE_LR: 1e-5
  ADAM_EPS: 1e-3
  WEIGHT_DECAY: 0
  WARMUP_ITERS: 0
  MAX_ITER: 870000  # 30 epochs, unless the plateau ends it
  VAL_PERIOD: 29000  # an epoch
