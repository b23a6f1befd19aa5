# MOTIFS
_BASE_: ../base.yaml
OUTPUT_DIR: checkpoints/paper/motifs/predcls
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: MotifPredictor
