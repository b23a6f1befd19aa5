# MOTIFS with DLFE
_BASE_: predcls.yaml
OUTPUT_DIR: checkpoints/paper/motifs_dlfe/sgcls
MODEL:
  ROI_RELATION_HEAD:
    USE_GT_OBJECT_LABEL: false
