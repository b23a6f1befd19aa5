# DRM's first stage, with its authors' recipe.
# The chances and the geometric ranges of the strong augmentation are those of the authors' code. The strength of the
# colour changes and the size of the erased squares are our choice. Augmented images miss the feature cache.
# Both views draw their pairs from one seed. The pairs differ only if a box leaves a view of an image that has more
# pairs than are sampled. In SGDet each view is detected on its own, as by the authors' default.
# PAIR_PREDICATE rarest is the authors' choice. It favours mR, so keep that in mind when you compare.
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
