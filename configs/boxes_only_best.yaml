# The best trade-off that we found on vg150_boxes: a well-calibrated model, debiased only when it ranks.
_BASE_: boxes_only.yaml
OUTPUT_DIR: checkpoints/boxes_only_best
TEXT_ENCODER: sentence-transformers/all-MiniLM-L6-v2
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: NeighboursPredictor
    PAIR_PREDICATE: all  # each annotated predicate of a pair counts in the metrics
    BATCH_SIZE_PER_IMAGE: 128
    POSITIVE_FRACTION: 0.5
    LOSS:
      NAME: mean_teacher
SOLVER:
  IMS_PER_BATCH: 48
  BASE_LR: 0.00006
  WEIGHT_DECAY: 0.1
  MAX_ITER: 2500  # a longer run overfits the rare predicates
  VAL_PERIOD: 2500
  CHECKPOINT_PERIOD: 2500
TEST:
  RELATION:
    SCORER:
      NAME: image_mixture
      IMAGE_MIXTURE: {A: 0.8}  # like all else here, chosen on validation plus 4,000 held-out training images
