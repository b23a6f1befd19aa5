# DRM's second stage. Train drm_first_stage before it
_BASE_: predcls.yaml
OUTPUT_DIR: checkpoints/paper/drm/sgcls
MODEL:
  ROI_RELATION_HEAD:
    USE_GT_OBJECT_LABEL: false
    STAGES:
      FIRST_MODEL: checkpoints/paper/drm_first_stage/sgcls/model_best.pth
