# DRM's first stage, with its authors' recipe
_BASE_: predcls.yaml
OUTPUT_DIR: checkpoints/paper/drm_first_stage/sgcls
MODEL:
  ROI_RELATION_HEAD:
    USE_GT_OBJECT_LABEL: false
