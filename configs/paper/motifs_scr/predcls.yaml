# MOTIFS with SCR
_BASE_: ../motifs/predcls.yaml
OUTPUT_DIR: checkpoints/paper/motifs_scr/predcls
MODEL:
  ROI_RELATION_HEAD:
    LOSS:
      NAME: scr
SOLVER:
  MAX_ITER: 70000
