# VCTree with SCR at its default settings (Tables 4 and 5)
_BASE_: predcls.yaml
OUTPUT_DIR: checkpoints/paper/vctree_scr/sgdet
MODEL:
  ROI_RELATION_HEAD:
    USE_GT_BOX: false
    USE_GT_OBJECT_LABEL: false
    CONFIDENT_BACKGROUND: true
    LOSS:
      SCR:
        REFERENCE_IMAGES: 4
SOLVER:
  IMS_PER_BATCH: 8
