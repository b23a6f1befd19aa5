# Photographs on a laptop: a frozen ImageNet ResNet-18 gives the features, and there is no detector.
_BASE_: boxes_only.yaml
OUTPUT_DIR: checkpoints/resnet18_cpu
DATASETS:
  TRAIN: [vrd_photos/train.json]
  VAL: [vrd_photos/val.json]
  TEST: [vrd_photos/test.json]
INPUT:
  MIN_SIZE_TRAIN: [384]
  MAX_SIZE_TRAIN: 512
  MIN_SIZE_TEST: 384
  MAX_SIZE_TEST: 512
MODEL:
  WEIGHT: catalog://ImageNet
  FEATURE_CACHE:
    LIMIT_GB: 5
  BACKBONE:
    CONV_BODY: timm/resnet18.a1_in1k
  RESNETS:
    BACKBONE_OUT_CHANNELS: 32
  ROI_BOX_HEAD:
    POOLER_SCALES: [0.0625, 0.03125]
    POOLER_RESOLUTION: 2
  ROI_RELATION_HEAD:
    PRIOR_FUSION: smoothed  # counted on so few images, FREQ is too sure of itself to be added whole
    PAIR_GEOMETRY: layout
    FEATURE_DROPOUT_RATE: 0.3
    DT2: {BODY: resnet18.a1_in1k, CROP_SIZE: 64, TRAIN_TRUNK: false}
    LOSS:
      SCR: {REFERENCE_IMAGES: 6}
SOLVER:
  IMS_PER_BATCH: 12
  BASE_LR: 0.000125
  WEIGHT_DECAY: 1.0
  MAX_ITER: 400
  WARMUP_ITERS: 50
  VAL_PERIOD: 200
  CHECKPOINT_PERIOD: 200
  LOG_PERIOD: 100
TEST:
  IMS_PER_BATCH: 8
