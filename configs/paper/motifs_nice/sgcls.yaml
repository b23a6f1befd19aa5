# MOTIFS with NICE
_BASE_: predcls.yaml
OUTPUT_DIR: checkpoints/paper/motifs_nice/sgcls
MODEL:
  ROI_RELATION_HEAD:
    USE_GT_OBJECT_LABEL: false
