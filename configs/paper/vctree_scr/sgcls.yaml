# VCTree with SCR at its default settings (Tables 4 and 5)
_BASE_: predcls.yaml
OUTPUT_DIR: checkpoints/paper/vctree_scr/sgcls
MODEL:
  ROI_RELATION_HEAD:
    USE_GT_OBJECT_LABEL: false
