# MOTIFS with GCL, on SHA's recipe
_BASE_: predcls.yaml
OUTPUT_DIR: checkpoints/paper/motifs_gcl/sgdet
MODEL:
  ROI_RELATION_HEAD:
    USE_GT_BOX: false
    USE_GT_OBJECT_LABEL: false
