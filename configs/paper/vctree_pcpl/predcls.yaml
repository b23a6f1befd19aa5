# VCTree with PCPL
_BASE_: ../vctree/predcls.yaml
OUTPUT_DIR: checkpoints/paper/vctree_pcpl/predcls
MODEL:
  ROI_RELATION_HEAD:
    LOSS:
      NAME: pcpl
SOLVER:
  IMS_PER_BATCH: 48
