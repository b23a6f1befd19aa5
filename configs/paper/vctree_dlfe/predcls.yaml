# VCTree with DLFE
_BASE_: ../vctree/predcls.yaml
OUTPUT_DIR: checkpoints/paper/vctree_dlfe/predcls
SOLVER:
  IMS_PER_BATCH: 48
TEST:
  RELATION:
    SCORER:
      NAME: dlfe
