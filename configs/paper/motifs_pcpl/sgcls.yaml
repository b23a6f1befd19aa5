# MOTIFS with PCPL
_BASE_: predcls.yaml
OUTPUT_DIR: checkpoints/paper/motifs_pcpl/sgcls
MODEL:
  ROI_RELATION_HEAD:
    USE_GT_OBJECT_LABEL: false
