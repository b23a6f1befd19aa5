# REACT++, with its authors' solver, on the Faster R-CNN of the other rows.
# The authors' code runs on YOLO, whose licence is AGPL. So the figures and the speed here are not the published ones.
_BASE_: ../base.yaml
OUTPUT_DIR: checkpoints/paper/react/predcls
MODEL:
  ROI_HEADS:
    DETECTIONS_PER_IMG: 100
  ROI_RELATION_HEAD:
    PREDICTOR: REACTPlusPlusPredictor
    BATCH_SIZE_PER_IMAGE: 512
    POSITIVE_FRACTION: 0.35
    NUM_SAMPLE_PER_GT_REL: 8
    LOSS:
      NAME: react
SOLVER:
  OPTIMIZER: AdamW
  IMS_PER_BATCH: 32  # the release's 16, accumulated twice
  BASE_LR: 0.00000625  # 0.0002 when applied
  WEIGHT_DECAY: 0.05
  GRAD_NORM_CLIP: 1
  MAX_ITER: 36000  # 20 epochs
  WARMUP_ITERS: 3600
  SCHEDULE:
    TYPE: WarmupCosineLR
    COSINE_FINAL_FACTOR: 0.0025
