# REACT++, with its authors' solver, on the Faster R-CNN of the other rows
_BASE_: predcls.yaml
OUTPUT_DIR: checkpoints/paper/react/sgdet
MODEL:
  ROI_RELATION_HEAD:
    USE_GT_BOX: false
    USE_GT_OBJECT_LABEL: false
