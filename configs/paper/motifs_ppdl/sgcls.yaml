# MOTIFS with PPDL. Approximate: the paper's formula could not be confirmed
_BASE_: predcls.yaml
OUTPUT_DIR: checkpoints/paper/motifs_ppdl/sgcls
MODEL:
  ROI_RELATION_HEAD:
    USE_GT_OBJECT_LABEL: false
