# KERN. It starts from the SGCls model, so train that first
_BASE_: predcls.yaml
OUTPUT_DIR: checkpoints/paper/kern/sgdet
MODEL:
  WEIGHT: checkpoints/paper/kern/sgcls/model_best.pth
  ROI_RELATION_HEAD:
    USE_GT_BOX: false
    USE_GT_OBJECT_LABEL: false
