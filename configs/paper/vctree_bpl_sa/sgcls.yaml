# VCTree with BPL-SA
_BASE_: predcls.yaml
OUTPUT_DIR: checkpoints/paper/vctree_bpl_sa/sgcls
MODEL:
  ROI_RELATION_HEAD:
    USE_GT_OBJECT_LABEL: false
