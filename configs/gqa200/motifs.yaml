# MOTIFS for GQA-200, in PredCls, with Visual Genome's recipe. Validation takes the first training images.
_BASE_: ../paper/motifs/predcls.yaml
OUTPUT_DIR: checkpoints/gqa200/motifs
DATASETS:
  TRAIN: [GQA_200_train]
  VAL: [GQA_200_val]
  TEST: [GQA_200_test]
MODEL:
  PRETRAINED_DETECTOR_CKPT: checkpoints/gqa200/detector/model_final.pth
