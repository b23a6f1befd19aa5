# MOTIFS with Reweight
_BASE_: predcls.yaml
OUTPUT_DIR: checkpoints/paper/motifs_reweight/sgcls
MODEL:
  ROI_RELATION_HEAD:
    USE_GT_OBJECT_LABEL: false
