# PE-Net, which is in none of the tables.
# It has its authors' recipe, and needs glove.6B.300d.txt. The published PredCls and SGCls figures use relation NMS.
_BASE_: ../base.yaml
OUTPUT_DIR: checkpoints/paper/pe_net/predcls
DTYPE: float32
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: PrototypeEmbeddingNetwork
    EMBED_DIM: 300
    BATCH_SIZE_PER_IMAGE: 512
SOLVER:
  IMS_PER_BATCH: 8
  BASE_LR: 0.001
  MAX_ITER: 60000
  STEPS: [28000, 48000]
  SCHEDULE:
    TYPE: WarmupMultiStepLR
TEST:
  RELATION:
    RELATION_NMS: true
