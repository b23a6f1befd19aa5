# DT2-ACBS
_BASE_: predcls.yaml
OUTPUT_DIR: checkpoints/paper/dt2_acbs/sgcls
MODEL:
  ROI_RELATION_HEAD:
    USE_GT_OBJECT_LABEL: false
