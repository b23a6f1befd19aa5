# VCTree with SCR at its default settings (Tables 4 and 5)
_BASE_: ../vctree/predcls.yaml
OUTPUT_DIR: checkpoints/paper/vctree_scr/predcls
MODEL:
  ROI_RELATION_HEAD:
    LOSS:
      NAME: scr
SOLVER:
  BASE_LR: 0.001
  MAX_ITER: 70000
