_BASE_: base.yaml
OUTPUT_DIR: pe_net
MODEL:
  ROI_RELATION_HEAD: {PREDICTOR: PrototypeEmbeddingNetwork, PENET: {HIDDEN_DIM: 8, DROPOUT_RATE: 0}}
