# VCTree with TDE
_BASE_: ../motifs_tde/predcls.yaml
OUTPUT_DIR: checkpoints/paper/vctree_tde/predcls
MODEL:
  ROI_RELATION_HEAD:
    CAUSAL:
      CONTEXT_LAYER: vctree
      CLASS_PRIOR: sum
