# MOTIFS with EICR, with its authors' recipe
_BASE_: ../motifs/predcls.yaml
OUTPUT_DIR: checkpoints/paper/motifs_eicr/predcls
MODEL:
  ROI_RELATION_HEAD:
    LOSS:
      NAME: eicr
SOLVER:
  IMS_PER_BATCH: 4
  BASE_LR: 0.001
  MAX_ITER: 120000
  STEPS: [56000, 96000]
  SCHEDULE:
    TYPE: WarmupMultiStepLR
