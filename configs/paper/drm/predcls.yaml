# DRM's second stage. Train drm_first_stage before it
_BASE_: ../drm_first_stage/predcls.yaml
OUTPUT_DIR: checkpoints/paper/drm/predcls
INPUT:
  VIEWS: 1
MODEL:
  ROI_RELATION_HEAD:
    STAGES:
      FIRST_MODEL: checkpoints/paper/drm_first_stage/predcls/model_best.pth
      NAME: drm
SOLVER:
  MAX_ITER: 70000
  VAL_METRIC: mR@100
