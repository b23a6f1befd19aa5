# Faster R-CNN with ResNet-50-FPN on Visual Genome.
_BASE_: e2e_relation_detector_X_101_32_8_FPN_1x.yaml
OUTPUT_DIR: checkpoints/detector_r50
MODEL:
  WEIGHT: catalog://ImageNet
  BACKBONE:
    CONV_BODY: R-50-FPN
  RESNETS:
    NUM_GROUPS: 1
    WIDTH_PER_GROUP: 64
  ROI_RELATION_HEAD:
    ADD_GTBOX_TO_PROPOSAL_IN_TRAIN: true
SOLVER:
  BASE_LR: 0.0000625  # 0.001 when applied
