# SHA with GCL.
# The authors report the checkpoint that is best on validation, so test model_best.pth to compare with them.
_BASE_: ../sha/predcls.yaml
OUTPUT_DIR: checkpoints/paper/sha_gcl/predcls
MODEL:
  ROI_RELATION_HEAD:
    LOSS:
      NAME: gcl
