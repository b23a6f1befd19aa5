# DT2-ACBS
_BASE_: ../base.yaml
OUTPUT_DIR: checkpoints/paper/dt2_acbs/predcls
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: DT2Predictor
    STAGES:
      NAME: acbs
SOLVER:  # 20 epochs at a rate of 0.001
  OPTIMIZER: AdamW
  IMS_PER_BATCH: 16
  BASE_LR: 6.25e-5
  MAX_ITER: 72000
  STEPS: []
  SCHEDULE:
    TYPE: WarmupMultiStepLR
