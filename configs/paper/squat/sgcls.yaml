# SQUAT as published, with bi-level resampling
_BASE_: predcls.yaml
OUTPUT_DIR: checkpoints/paper/squat/sgcls
MODEL:
  ROI_RELATION_HEAD:
    USE_GT_OBJECT_LABEL: false
