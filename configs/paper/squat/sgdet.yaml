# SQUAT as published, with bi-level resampling
_BASE_: predcls.yaml
OUTPUT_DIR: checkpoints/paper/squat/sgdet
MODEL:
  ROI_RELATION_HEAD:
    USE_GT_BOX: false
    USE_GT_OBJECT_LABEL: false
    SQUAT:
      TEST_RHO: 0.35
      TEST_BETA: 0.7
