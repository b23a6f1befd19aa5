# What all rows of the paper's tables share. See docs/reproducing.md.
_BASE_: ../e2e_relation_X_101_32_8_FPN_1x.yaml
GLOVE_DIR: datasets/glove
DTYPE: float16
INPUT:
  HORIZONTAL_FLIP_PROB_TRAIN: 0.5
MODEL:
  PRETRAINED_DETECTOR_CKPT: checkpoints/pretrained_faster_rcnn/model_final.pth
SOLVER:
  IMS_PER_BATCH: 12
  MAX_ITER: 50000
  PRE_VAL: false
  VAL_METRIC: R@100
