# EGTR's head on a DETR that was trained on COCO, small enough for a CPU: the decoder learns, and all below it is frozen.
OUTPUT_DIR: checkpoints/egtr/photos
DTYPE: bfloat16
DATASETS:
  TRAIN: [vrd_photos/train.json]
  VAL: [vrd_photos/val.json]
  TEST: [vrd_photos/test.json]
DATALOADER:
  NUM_WORKERS: 0
INPUT:
  MIN_SIZE_TRAIN: [384]
  MAX_SIZE_TRAIN: 512
  MIN_SIZE_TEST: 384
  MAX_SIZE_TEST: 512
MODEL:
  NAME: egtr
  HUB_DETECTOR:
    NAME: facebook/detr-resnet-50
  EGTR:
    FREEZE: encoder
    DETECTOR_LR_FACTOR: 0.1
  ROI_RELATION_HEAD:
    USE_GT_BOX: false
    PAIR_PREDICATE: all
SOLVER:
  OPTIMIZER: AdamW
  IMS_PER_BATCH: 4
  BASE_LR: 0.00025
  BIAS_LR_FACTOR: 1
  WEIGHT_DECAY: 0.05
  GRAD_NORM_CLIP: 0.1
  MAX_ITER: 1400
  WARMUP_ITERS: 50
  WARMUP_FACTOR: 0.05
  SCHEDULE:
    TYPE: WarmupCosineLR
  PRE_VAL: false
  VAL_PERIOD: 350
  CHECKPOINT_PERIOD: 350
  LOG_PERIOD: 50
