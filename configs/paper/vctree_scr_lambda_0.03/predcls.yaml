# VCTree with SCR, lambda 0.03 (Tables 1, 2 and 5).
# The paper states 0.06 as its choice, but the @100 figures of Table 1's VCTree row are those of Table 5 for 0.03.
# The paper does not say which lambda Table 2's VCTree row has. We use Table 1's.
_BASE_: ../vctree_scr/predcls.yaml
OUTPUT_DIR: checkpoints/paper/vctree_scr_lambda_0.03/predcls
MODEL:
  ROI_RELATION_HEAD:
    LOSS:
      SCR:
        LAMBDA: 0.03
