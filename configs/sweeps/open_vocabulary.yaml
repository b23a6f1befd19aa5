# OvR on vg150_boxes: 15 predicates are withheld from training; see docs/results.md. No setting was tuned for it.
# That leaves 48,369 of the 117,589 training relations. MOTIFS has no place for the withheld predicates, while Light
# knows a predicate only by a text encoder's vector. The last row was added after the test of the other two.
CONFIG: configs/boxes_only.yaml
OUTPUT_DIR: checkpoints/sweeps/open_vocabulary
METRICS: [R@100, mR@100, novel_relation_R@100, novel_mR@100]
SET:
  DATASETS.NOVEL: ovr
  SOLVER.TO_VAL: false  # the last checkpoint is tested
ROWS:
  MOTIFS: {}
  Light with names:
    SEEDS: [0, 1, 2]
    TEXT_ENCODER: sentence-transformers/all-MiniLM-L6-v2
    MODEL.ROI_RELATION_HEAD: {PREDICTOR: LightPredictor, EMBED_DIM: 384}
  Light with names + mixture: {FROM: Light with names, SEEDS: [0, 1, 2], TEST.RELATION.SCORER.NAME: mixture}
