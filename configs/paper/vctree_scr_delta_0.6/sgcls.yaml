# VCTree with SCR, delta 0.6 (Table 5)
_BASE_: ../vctree_scr/sgcls.yaml
OUTPUT_DIR: checkpoints/paper/vctree_scr_delta_0.6/sgcls
MODEL:
  ROI_RELATION_HEAD:
    LOSS:
      SCR:
        DELTA: 0.6
