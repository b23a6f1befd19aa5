# MOTIFS with SCR for PSG, on boxes, in PredCls, with Visual Genome's recipe.
_BASE_: motifs.yaml
OUTPUT_DIR: checkpoints/psg/motifs_scr
MODEL:
  ROI_RELATION_HEAD:
    LOSS:
      NAME: scr
SOLVER:
  MAX_ITER: 70000
  VAL_METRIC: F@100
