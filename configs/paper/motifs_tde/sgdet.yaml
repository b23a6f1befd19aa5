# MOTIFS with TDE
_BASE_: predcls.yaml
OUTPUT_DIR: checkpoints/paper/motifs_tde/sgdet
MODEL:
  ROI_RELATION_HEAD:
    USE_GT_BOX: false
    USE_GT_OBJECT_LABEL: false
