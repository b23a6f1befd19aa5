# VCTree with PPDL. Approximate: the paper's formula could not be confirmed
_BASE_: predcls.yaml
OUTPUT_DIR: checkpoints/paper/vctree_ppdl/sgdet
MODEL:
  ROI_RELATION_HEAD:
    USE_GT_BOX: false
    USE_GT_OBJECT_LABEL: false
