# Scene-Graph-Benchmark's settings for training Faster R-CNN with ResNeXt-101-32x8d-FPN on Visual Genome.
OUTPUT_DIR: checkpoints/detector
DATASETS:
  TRAIN: [VG_stanford_filtered_with_attribute_train]
  VAL: [VG_stanford_filtered_with_attribute_val]
  TEST: [VG_stanford_filtered_with_attribute_test]
INPUT:
  MIN_SIZE_TRAIN: [600]
  MAX_SIZE_TRAIN: 1000
  MIN_SIZE_TEST: 600
  MAX_SIZE_TEST: 1000
MODEL:
  WEIGHT: catalog://ImageNetPretrained/FAIR/20171220/X-101-32x8d
  BACKBONE:
    CONV_BODY: R-101-FPN
  RESNETS:
    NUM_GROUPS: 32
    WIDTH_PER_GROUP: 8
    STRIDE_IN_1X1: false
  RPN:
    ASPECT_RATIOS: [0.23232838, 0.63365731, 1.28478321, 3.15089189]
    RPN_MID_CHANNEL: 256
  ROI_HEADS:
    POSITIVE_FRACTION: 0.5
  ROI_BOX_HEAD:
    MLP_HEAD_DIM: 4096
SOLVER:
  BASE_LR: 0.001
  WEIGHT_DECAY: 0.0001
  WARMUP_FACTOR: 0.1
  MAX_ITER: 180000
  STEPS: [90000, 120000]
