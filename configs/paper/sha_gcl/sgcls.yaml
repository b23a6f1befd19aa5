# SHA with GCL
_BASE_: predcls.yaml
OUTPUT_DIR: checkpoints/paper/sha_gcl/sgcls
MODEL:
  ROI_RELATION_HEAD:
    USE_GT_OBJECT_LABEL: false
