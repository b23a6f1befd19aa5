# Faster R-CNN for GQA-200. The relation models beside this file start from it.
_BASE_: ../e2e_relation_detector_X_101_32_8_FPN_1x.yaml
OUTPUT_DIR: checkpoints/gqa200/detector
DATASETS:
  TRAIN: [GQA_200_train]
  VAL: [GQA_200_val]
  TEST: [GQA_200_test]
INPUT:
  HORIZONTAL_FLIP_PROB_TRAIN: 0.5
MODEL:
  ROI_RELATION_HEAD:
    ADD_GTBOX_TO_PROPOSAL_IN_TRAIN: true
SOLVER:
  BASE_LR: 0.0000625  # 0.001 when applied
