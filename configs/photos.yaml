# SGDet on bare photographs: a detector of the Hub is told the data set's class names. A small top on its
# cached output is trained, and so is LightPredictor.
OUTPUT_DIR: checkpoints/photos
TEXT_ENCODER: sentence-transformers/all-MiniLM-L6-v2
DATASETS:
  TRAIN: [vrd_photos/train.json]
  VAL: [vrd_photos/val.json]
  TEST: [vrd_photos/test.json]
DATALOADER:
  NUM_WORKERS: 0
INPUT:
  HORIZONTAL_FLIP_PROB_TRAIN: 0  # the detector would have to see each photograph twice
MODEL:
  RELATION_ON: true
  HUB_DETECTOR:
    NAME: google/owlvit-base-patch32
    TRAIN: top
    TOP_LR_FACTOR: 0.3
  FEATURE_CACHE:
    LIMIT_GB: 5
  BACKBONE:
    CONV_BODY: none
  ROI_HEADS:
    SCORE_THRESH: 0.001
    NMS: 0.5
    DETECTIONS_PER_IMG: 50
  ROI_BOX_HEAD:
    MLP_HEAD_DIM: 256
  ROI_RELATION_HEAD:
    PREDICTOR: LightPredictor
    USE_GT_BOX: false
    USE_GT_OBJECT_LABEL: false
    EMBED_DIM: 384
    BATCH_SIZE_PER_IMAGE: 128
    NUM_SAMPLE_PER_GT_REL: 2
    ADD_GTBOX_TO_PROPOSAL_IN_TRAIN: true  # or only the relations whose two objects are detected would be learned
    REQUIRE_BOX_OVERLAP: false
    TRAIN_FREQUENCY_BIAS: false
    CONTEXT_DROPOUT_RATE: 0.3
    FEATURE_DROPOUT_RATE: 0.3
    CONTEXT_HIDDEN_DIM: 128  # these two are for the other heads
    CONTEXT_POOLING_DIM: 256
SOLVER:
  OPTIMIZER: AdamW
  IMS_PER_BATCH: 12
  BASE_LR: 0.000125
  BIAS_LR_FACTOR: 1
  WEIGHT_DECAY: 0.3
  MAX_ITER: 800
  WARMUP_ITERS: 50
  WARMUP_FACTOR: 0.05
  SCHEDULE:
    TYPE: WarmupCosineLR
  PRE_VAL: false
  VAL_PERIOD: 200
  CHECKPOINT_PERIOD: 200
  LOG_PERIOD: 100
TEST:
  RELATION:
    REQUIRE_OVERLAP: false
    LATER_NMS_PREDICTION_THRES: 0.5
