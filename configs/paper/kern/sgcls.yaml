# KERN. It starts from the PredCls model, so train that first
_BASE_: predcls.yaml
OUTPUT_DIR: checkpoints/paper/kern/sgcls
MODEL:
  WEIGHT: checkpoints/paper/kern/predcls/model_best.pth
  ROI_RELATION_HEAD:
    USE_GT_OBJECT_LABEL: false
