# VCTree with SCR, estimated from FREQ alone (Table 4)
_BASE_: ../vctree_scr/sgcls.yaml
OUTPUT_DIR: checkpoints/paper/vctree_scr_freq/sgcls
MODEL:
  ROI_RELATION_HEAD:
    LOSS:
      SCR:
        ESTIMATE: freq
