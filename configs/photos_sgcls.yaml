# SGCls on photographs: the boxes are given, and are named from the detector's tokens.
_BASE_: photos.yaml
OUTPUT_DIR: checkpoints/photos_sgcls
MODEL:
  HUB_DETECTOR:
    TOKENS: true
  ROI_RELATION_HEAD:
    USE_GT_BOX: true
