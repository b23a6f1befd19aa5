# MOTIFS with GCL, on SHA's recipe.
# The authors report the checkpoint that is best on validation, so test model_best.pth to compare with them.
_BASE_: ../sha_gcl/predcls.yaml
OUTPUT_DIR: checkpoints/paper/motifs_gcl/predcls
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: MotifPredictor
