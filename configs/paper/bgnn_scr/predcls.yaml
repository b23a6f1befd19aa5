# BGNN with SCR
_BASE_: ../bgnn_plain/predcls.yaml
OUTPUT_DIR: checkpoints/paper/bgnn_scr/predcls
MODEL:
  ROI_RELATION_HEAD:
    LOSS:
      NAME: scr
    BGNN_MODULE:
      CLASSIFY_OBJECTS: true
SOLVER:
  MAX_ITER: 90000
