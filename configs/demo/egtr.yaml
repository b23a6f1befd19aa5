# A small EGTR that learns the shapes of `sgg demo` from nothing: the objects and their relations together.
OUTPUT_DIR: checkpoints/demo/egtr
DATASETS:
  ROOT: checkpoints/demo
  TRAIN: [shapes/train.json]
  VAL: [shapes/val.json]
  TEST: [shapes/test.json]
DATALOADER:
  NUM_WORKERS: 0
INPUT:
  MIN_SIZE_TRAIN: [128]
  MAX_SIZE_TRAIN: 128
  MIN_SIZE_TEST: 128
  MAX_SIZE_TEST: 128
  HORIZONTAL_FLIP_PROB_TRAIN: 0.5  # none of the drawings' predicates has a side
MODEL:
  NAME: egtr
  EGTR:
    BACKBONE: test_convnext2
    IMAGENET: false
    FREEZE: nothing
    STRIDES: [8, 16]
    QUERIES: 25
    WIDTH: 64
    ENCODER_LAYERS: 1
    DECODER_LAYERS: 3
    DROPOUT: 0
    AUXILIARY_LOSSES: true
    DETECTOR_LR_FACTOR: 1
    BACKBONE_LR_FACTOR: 1
  ROI_RELATION_HEAD:
    USE_GT_BOX: false
    PAIR_PREDICATE: all
SOLVER:
  OPTIMIZER: AdamW
  IMS_PER_BATCH: 8
  BASE_LR: 0.000125
  BIAS_LR_FACTOR: 1
  WEIGHT_DECAY: 0.05
  GRAD_NORM_CLIP: 0.1
  MAX_ITER: 3000
  WARMUP_ITERS: 100
  WARMUP_FACTOR: 0.05
  SCHEDULE:
    TYPE: WarmupCosineLR
  PRE_VAL: false
  VAL_PERIOD: 1000
  CHECKPOINT_PERIOD: 1000
TEST:
  IMS_PER_BATCH: 16
