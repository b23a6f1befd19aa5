# Whether SCR and the mixture scorer hold up on a second data set; see docs/results.md. No setting was tuned on it.
# The data set has 200 classes and 100 predicates, of which the test split lacks one.
CONFIG: configs/boxes_only.yaml
OUTPUT_DIR: checkpoints/sweeps/gqa_boxes
SEEDS: [0, 1, 2]
METRICS: [R@100, mR@100, F@100, zR@100]
SET:
  DATASETS:
    TRAIN: [gqa_boxes/train.json]
    VAL: [gqa_boxes/val.json]
    TEST: [gqa_boxes/test.json]
  SOLVER.MAX_ITER: 600  # three passes over the images, as on vg150_boxes
ROWS:
  MOTIFS: {}
  MOTIFS + SCR: {MODEL.ROI_RELATION_HEAD.LOSS.NAME: scr}
  MOTIFS + mixture: {FROM: MOTIFS, TEST.RELATION.SCORER.NAME: mixture}
