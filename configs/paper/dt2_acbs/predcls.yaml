# DT2-ACBS.
# The authors' code has batches of 256 relations, which is about twice ours.
# Its second stage starts from the best epoch of the first stage. Ours starts from the last epoch.
_BASE_: ../base.yaml
OUTPUT_DIR: checkpoints/paper/dt2_acbs/predcls
INPUT:
  HORIZONTAL_FLIP_PROB_TRAIN: 0
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: DT2Predictor
    BODY_WEIGHTS: checkpoints/pretrained_dt2/resnet101_VG.pth
    STAGES:
      NAME: acbs
SOLVER:  # 20 epochs of plain Adam, from a rate of 0.001 that halves every 5
  OPTIMIZER: AdamW
  IMS_PER_BATCH: 16
  BASE_LR: 6.25e-5
  MAX_ITER: 72000
  STEPS: [18000, 36000, 54000]
  GAMMA: 0.5
  WARMUP_ITERS: 0
  WEIGHT_DECAY: 0
  GRAD_NORM_CLIP: 0
  SCHEDULE:
    TYPE: WarmupMultiStepLR
