_BASE_: configs/photos_fine_tune.yaml
OUTPUT_DIR: fine_tuned
TEXT_ENCODER: ../version_5/hub/text@1e74bceda8feb939dd623f96d92abc8b
DATASETS: {ROOT: ../version_5, TRAIN: [train.json], VAL: [val.json], TEST: [test.json]}
MODEL:
  DEVICE: cpu
  WEIGHT: ../version_5/exported
  HUB_DETECTOR:
    NAME: ../version_5/hub/owlvit@196bc95f30814961b8496c58daad2ab4
  FEATURE_CACHE: {LIMIT_GB: 0}
  ROI_HEADS: {DETECTIONS_PER_IMG: 6}
  ROI_RELATION_HEAD:
    EMBED_DIM: 16
    LIGHT: {HIDDEN_DIM: 16}
SOLVER: {IMS_PER_BATCH: 2}
