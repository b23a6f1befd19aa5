# What all rows of the paper's tables share. See docs/reproducing.md.
# The applied learning rate is BASE_LR x IMS_PER_BATCH, so 0.12 here. Each task starts from the frozen detector, and its
# final model is tested.
# Mirroring, and R@100 as the validation metric with a debiasing method too, are published choices and not our defaults.
# Every row uses ResNeXt-101-FPN. The paper quotes IMP+, FREQ, KERN and its first MOTIFS and VCTree rows from work that
# used VGG-16. Those MOTIFS and VCTree rows have no configs besides motifs/ and vctree/.
# The SCR authors' code has no Open Images loader, so the open_images_*.yaml files use the Visual Genome recipes, except
# RelDN's. V4 is tested on its validation split, as in PySGG.
_BASE_: ../e2e_relation_X_101_32_8_FPN_1x.yaml
GLOVE_DIR: datasets/glove
DTYPE: float16
INPUT:
  HORIZONTAL_FLIP_PROB_TRAIN: 0.5
MODEL:
  PRETRAINED_DETECTOR_CKPT: checkpoints/pretrained_faster_rcnn/model_final.pth
SOLVER:
  IMS_PER_BATCH: 12
  MAX_ITER: 50000
  PRE_VAL: false
  VAL_METRIC: R@100
