# FREQ. It has nothing to train.
_BASE_: ../base.yaml
OUTPUT_DIR: checkpoints/paper/freq/predcls
GLOVE_DIR: ""
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: FrequencyPredictor
