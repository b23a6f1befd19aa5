_BASE_: base.yaml
OUTPUT_DIR: plugin
PLUGINS: [method.py]
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: UnionOnly
    EMBED_DIM: 2
    LOSS: {NAME: scaled, SCALED: {FACTOR: 2.0}}
