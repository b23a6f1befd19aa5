# VCTree with BPL-SA.
# The first model is trained with this head and this solver.
_BASE_: ../vctree/predcls.yaml
OUTPUT_DIR: checkpoints/paper/vctree_bpl_sa/predcls
MODEL:
  ROI_RELATION_HEAD:
    STAGES:
      NAME: bpl_sa
SOLVER:
  IMS_PER_BATCH: 16
