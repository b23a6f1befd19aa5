# SG-Transformer with SCR
_BASE_: ../sg_transformer/predcls.yaml
OUTPUT_DIR: checkpoints/paper/sg_transformer_scr/predcls
MODEL:
  ROI_RELATION_HEAD:
    LOSS:
      NAME: scr
SOLVER:
  MAX_ITER: 40000
  SCHEDULE:
    TYPE: WarmupCosineLR
    COSINE_START: 30000
    COSINE_FINAL_FACTOR: 0.1
