# MSDN, with BGNN's recipe
_BASE_: predcls.yaml
OUTPUT_DIR: checkpoints/paper/msdn/sgcls
MODEL:
  ROI_RELATION_HEAD:
    USE_GT_OBJECT_LABEL: false
