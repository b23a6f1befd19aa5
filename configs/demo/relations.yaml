# What `sgg demo` trains. Without MODEL.PRETRAINED_DETECTOR_CKPT the backbone stays random, which shows colours.
_BASE_: detector.yaml
OUTPUT_DIR: checkpoints/demo/relations
MODEL:
  RELATION_ON: true
  BACKBONE: {RANDOM: true}
  ROI_RELATION_HEAD:
    EMBED_DIM: 32
    CONTEXT_HIDDEN_DIM: 64
    CONTEXT_POOLING_DIM: 128
    POOLING_ALL_LEVELS: false
    PAIR_GEOMETRY: layout
    ADD_GTBOX_TO_PROPOSAL_IN_TRAIN: false
SOLVER:
  BASE_LR: 0.0004
  MAX_ITER: 400
