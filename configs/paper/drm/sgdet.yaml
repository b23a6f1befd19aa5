# DRM's second stage. Train drm_first_stage before it
_BASE_: predcls.yaml
OUTPUT_DIR: checkpoints/paper/drm/sgdet
MODEL:
  ROI_RELATION_HEAD:
    USE_GT_BOX: false
    USE_GT_OBJECT_LABEL: false
    STAGES:
      FIRST_MODEL: checkpoints/paper/drm_first_stage/sgdet/model_best.pth
