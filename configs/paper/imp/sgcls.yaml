# IMP+
_BASE_: predcls.yaml
OUTPUT_DIR: checkpoints/paper/imp/sgcls
MODEL:
  ROI_RELATION_HEAD:
    USE_GT_OBJECT_LABEL: false
SOLVER:
  BASE_LR: 0.001
