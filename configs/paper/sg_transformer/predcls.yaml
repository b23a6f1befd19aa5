# SG-Transformer
_BASE_: ../base.yaml
OUTPUT_DIR: checkpoints/paper/sg_transformer/predcls
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: SGTransformerPredictor
SOLVER:
  BASE_LR: 0.001
  WARMUP_ITERS: 5000
  MAX_ITER: 25000
  STEPS: []
  SCHEDULE:
    TYPE: WarmupMultiStepLR
