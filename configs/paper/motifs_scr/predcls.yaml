# MOTIFS with SCR.
# The history of the authors' code has both 0.12 and 0.012 as the learning rate. It is not known which gave Table 1. We
# use 0.12.
_BASE_: ../motifs/predcls.yaml
OUTPUT_DIR: checkpoints/paper/motifs_scr/predcls
MODEL:
  ROI_RELATION_HEAD:
    LOSS:
      NAME: scr
SOLVER:
  MAX_ITER: 70000
