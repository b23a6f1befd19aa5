# VCTree with SCR, lambda 0.08 (Table 5)
_BASE_: ../vctree_scr/sgcls.yaml
OUTPUT_DIR: checkpoints/paper/vctree_scr_lambda_0.08/sgcls
MODEL:
  ROI_RELATION_HEAD:
    LOSS:
      SCR:
        LAMBDA: 0.08
