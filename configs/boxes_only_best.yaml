# The best trade-off that we found on vg150_boxes: a well-calibrated model, debiased only when it ranks.
_BASE_: boxes_only.yaml
OUTPUT_DIR: checkpoints/boxes_only_best
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: RelDNPredictor  # without its contrastive losses it is an MLP, and the quickest head
    RELDN: {CLASS_AGNOSTIC_WEIGHT: 0, ENTITY_AWARE_WEIGHT: 0, PREDICATE_AWARE_WEIGHT: 0}
    PRIOR_FUSION: smoothed  # added whole, FREQ rules out the rare triplets that the scorer would favour
    FEATURE_DROPOUT_RATE: 0.2
    # Few unrelated pairs: at K = 100 nearly all pairs are listed, and what counts is each one's predicate.
    BATCH_SIZE_PER_IMAGE: 16
    POSITIVE_FRACTION: 0.9
SOLVER:
  MAX_ITER: 6000
  VAL_PERIOD: 3000
  CHECKPOINT_PERIOD: 3000
TEST:
  RELATION:
    SCORER:
      NAME: mixture
      MIXTURE: {A: 0.7}  # the best F@100 on validation plus 3,000 held-out training images
