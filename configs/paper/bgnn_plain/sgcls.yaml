# BGNN without resampling
_BASE_: predcls.yaml
OUTPUT_DIR: checkpoints/paper/bgnn_plain/sgcls
MODEL:
  ROI_RELATION_HEAD:
    USE_GT_OBJECT_LABEL: false
