# MOTIFS with GCL, on SHA's recipe
_BASE_: ../sha_gcl/predcls.yaml
OUTPUT_DIR: checkpoints/paper/motifs_gcl/predcls
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: MotifPredictor
