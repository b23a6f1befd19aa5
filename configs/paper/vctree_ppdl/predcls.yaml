# VCTree with PPDL. Approximate: the paper's formula could not be confirmed
_BASE_: ../vctree/predcls.yaml
OUTPUT_DIR: checkpoints/paper/vctree_ppdl/predcls
MODEL:
  ROI_RELATION_HEAD:
    LOSS:
      NAME: ppdl
