# MOTIFS for PSG, on boxes, in PredCls, with Visual Genome's recipe. Validation takes the first training images.
_BASE_: ../paper/motifs/predcls.yaml
OUTPUT_DIR: checkpoints/psg/motifs
DATASETS:
  TRAIN: [PSG_train]
  VAL: [PSG_val]
  TEST: [PSG_test]
MODEL:
  PRETRAINED_DETECTOR_CKPT: checkpoints/psg/detector/model_final.pth
