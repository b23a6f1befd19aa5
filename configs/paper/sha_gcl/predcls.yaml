# SHA with GCL
_BASE_: ../sha/predcls.yaml
OUTPUT_DIR: checkpoints/paper/sha_gcl/predcls
MODEL:
  ROI_RELATION_HEAD:
    LOSS:
      NAME: gcl
