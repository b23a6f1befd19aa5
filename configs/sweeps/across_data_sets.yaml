# Trained on vg150_boxes, and tested on GQA-200; see docs/results.md. No setting was tuned for it.
# Of GQA-200's 8,208 test images, 1,368 are training images and are left out. MOTIFS lacks 70 of its 200 classes and 69
# of its 100 predicates.
CONFIG: configs/boxes_only.yaml
OUTPUT_DIR: checkpoints/sweeps/across_data_sets
METRICS: [R@100, mR@100, F@100, zR@100]
SET:
  DATASETS: {TEST: [GQA_200_test], ACROSS: true}
  SOLVER.TO_VAL: false  # the last checkpoint is tested
ROWS:
  MOTIFS: {}
  Light with names:
    SEEDS: [0, 1, 2]
    TEXT_ENCODER: sentence-transformers/all-MiniLM-L6-v2
    MODEL.ROI_RELATION_HEAD: {PREDICTOR: LightPredictor, EMBED_DIM: 384}
