_BASE_: relations.yaml
OUTPUT_DIR: imp
MODEL:
  ROI_RELATION_HEAD: {PREDICTOR: IMPPredictor}
