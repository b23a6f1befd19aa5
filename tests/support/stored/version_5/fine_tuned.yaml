_BASE_: configs/photos_fine_tune.yaml
OUTPUT_DIR: fine_tuned
TEXT_ENCODER: hub/text@1e74bceda8feb939dd623f96d92abc8b
DATASETS: {ROOT: ., TRAIN: [train.json], VAL: [val.json], TEST: [test.json]}
MODEL:
  DEVICE: cpu
  HUB_DETECTOR:
    NAME: hub/owlvit@196bc95f30814961b8496c58daad2ab4
  FEATURE_CACHE: {LIMIT_GB: 0}
  ROI_HEADS: {DETECTIONS_PER_IMG: 6}
  ROI_RELATION_HEAD:
    EMBED_DIM: 16
    LIGHT: {HIDDEN_DIM: 16}
SOLVER: {IMS_PER_BATCH: 2, MAX_ITER: 3, BASE_LR: 0.005, WARMUP_ITERS: 1}
