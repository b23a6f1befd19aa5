# EGTR's detector alone on Visual Genome, for 8 GPUs: the first of four runs, which docs/one-stage.md lists.
# An epoch is 1,800 steps.
# Each run ends when its validation mAP or R@100 has not risen for 15 epochs. The authors watch the validation loss.
OUTPUT_DIR: checkpoints/egtr/detector
DATASETS:
  TRAIN: [VG_stanford_filtered_with_attribute_train]
  VAL: [VG_stanford_filtered_with_attribute_val]
  TEST: [VG_stanford_filtered_with_attribute_test]
INPUT:
  MIN_SIZE_TRAIN: [480, 512, 544, 576, 608, 640, 672, 704, 736, 768, 800]
  AUGMENTATION: crop
MODEL:
  NAME: egtr
  EGTR:
    AUXILIARY_LOSSES: true
    RELATION_WEIGHT: 0
    CONNECTIVITY_WEIGHT: 0
    DETECTOR_LR_FACTOR: 1
    BACKBONE_LR_FACTOR: 0.1
    OBJECT_SCORES: sigmoid
    CLIP_BOXES: false
  ROI_RELATION_HEAD:
    USE_GT_BOX: false
    PAIR_PREDICATE: all
SOLVER:
  OPTIMIZER: AdamW
  IMS_PER_BATCH: 32
  BASE_LR: 0.000003125  # 1e-4 for the batch
  BIAS_LR_FACTOR: 1
  WEIGHT_DECAY: 0.0001
  WEIGHT_DECAY_BIAS: 0.0001
  GRAD_NORM_CLIP: 0.1
  MAX_ITER: 270000
  WARMUP_ITERS: 0
  SCHEDULE:  # the rate is constant, and the run ends after 15 epochs without a gain
    TYPE: WarmupReduceLROnPlateau
    PATIENCE: 15
    THRESHOLD: 0
    COOLDOWN: 0
    MAX_DECAY_STEP: 1
  PRE_VAL: false
  VAL_METRIC: mAP@0.5
  VAL_PERIOD: 1800
  CHECKPOINT_PERIOD: 1800
