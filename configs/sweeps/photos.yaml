# The method that needs pixels, on vrd_photos.
# DT2's network is here a ResNet-18 on crops of 64 pixels, with only its last stage trained.
CONFIG: configs/resnet18_cpu.yaml
OUTPUT_DIR: checkpoints/sweeps/photos
ROWS:
  DT2: {MODEL.ROI_RELATION_HEAD: {PREDICTOR: DT2Predictor, PRIOR_FUSION: sum}}
  DT2 + ACBS: {FROM: DT2, MODEL.ROI_RELATION_HEAD.STAGES.NAME: acbs}
  DT2 + SCR: {MODEL.ROI_RELATION_HEAD: {PREDICTOR: DT2Predictor, LOSS.NAME: scr}}
