# BGNN with SCR
_BASE_: predcls.yaml
OUTPUT_DIR: checkpoints/paper/bgnn_scr/sgdet
MODEL:
  ROI_RELATION_HEAD:
    USE_GT_BOX: false
    USE_GT_OBJECT_LABEL: false
