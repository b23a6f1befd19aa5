# SGCls on photographs: the boxes are given, and are named from the tokens of the untrained detector.
_BASE_: photos.yaml
OUTPUT_DIR: checkpoints/photos_sgcls
MODEL:
  HUB_DETECTOR:
    TOKENS: true
    TRAIN: none
  ROI_HEADS:
    SCORE_THRESH: 0.01
    NMS: 0.4
  ROI_RELATION_HEAD:
    USE_GT_BOX: true
SOLVER:
  MAX_ITER: 400
