# DRM's first stage, with its authors' recipe
_BASE_: ../base.yaml
OUTPUT_DIR: checkpoints/paper/drm_first_stage/predcls
DTYPE: float32
INPUT:
  MIN_SIZE_TRAIN: [400, 600, 800]
  AUGMENTATION: strong
  VIEWS: 2
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: DRMPredictor
    PAIR_PREDICATE: rarest
SOLVER:
  IMS_PER_BATCH: 16
  BASE_LR: 0.001
  MAX_ITER: 80000
  VAL_PERIOD: 5000
