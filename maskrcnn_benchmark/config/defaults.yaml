# Every key, except the options of heads, losses, samplers, scorers and staged methods, which `sgg list` prints.
# A key that Scene-Graph-Benchmark has keeps its default, unless that selects a model without an FPN.
SEED: 0
DTYPE: float32                        # float32, bfloat16 or float16
OUTPUT_DIR: checkpoints/run
DETECTED_SGG_DIR: .                   # where TEST.CUSTUM_EVAL writes
GLOVE_DIR: ""                         # holds glove.6B.200d.txt; empty starts label embeddings at random
PLUGINS: []                           # Python files to run, which register more heads, losses and other parts

DATASETS:
  ROOT: datasets
  TRAIN: []                           # catalogue names, or paths of JSON files
  VAL: []
  TEST: []
  TO_TEST: ""                         # train or val: `sgg test` reads those instead of TEST
  DETECTIONS: ""                      # a COCO results file: SGDet on another detector's boxes
  PROTOCOL: ""                        # vg or open_images; empty goes by the data set
  VG_VAL_IMAGES: 5000                 # how many of Visual Genome's training images validate

DATALOADER:
  NUM_WORKERS: 4                      # per process
  SIZE_DIVISIBILITY: 32

INPUT:
  MIN_SIZE_TRAIN: [800]               # one is drawn for each image
  MAX_SIZE_TRAIN: 1333
  MIN_SIZE_TEST: 800
  MAX_SIZE_TEST: 1333
  HORIZONTAL_FLIP_PROB_TRAIN: 0.5
  PIXEL_MEAN: [102.9801, 115.9465, 122.7717]  # these three do not apply to timm bodies, which bring their own
  PIXEL_STD: [1.0, 1.0, 1.0]
  TO_BGR255: true                     # false: RGB in 0..1

MODEL:
  DEVICE: auto                        # auto, cpu or cuda
  RELATION_ON: false                  # false: the detector alone
  WEIGHT: ""                          # a checkpoint or its folder; catalog://... means ImageNet weights from timm
  PRETRAINED_DETECTOR_CKPT: ""        # where relation training takes its detector from
  FEATURE_CACHE:                      # the frozen backbone's output, on disk
    DIR: ~/.cache/sgg/features
    LIMIT_GB: 0.0                     # 0 turns it off
  BACKBONE:
    CONV_BODY: R-50-FPN               # R-50-FPN, R-101-FPN, R-152-FPN, timm/NAME-FPN, timm/NAME (no detector), none
    FREEZE_CONV_BODY_AT: 2            # detector training: frozen stages, the stem being the first
    FREEZE_BATCH_NORM: true           # detector training; false for a body that starts at random
    COMPILE: false                    # relation models: run the frozen body through torch.compile
  RESNETS:
    NUM_GROUPS: 1
    WIDTH_PER_GROUP: 64
    STRIDE_IN_1X1: true
    STEM_OUT_CHANNELS: 64
    RES2_OUT_CHANNELS: 256
    BACKBONE_OUT_CHANNELS: 256        # of the FPN, and of pooled union features
  RPN:
    ANCHOR_SIZES: [32, 64, 128, 256, 512]
    ANCHOR_STRIDE: [4, 8, 16, 32, 64]
    ASPECT_RATIOS: [0.5, 1.0, 2.0]
    RPN_MID_CHANNEL: 512
    STRADDLE_THRESH: 0
    FG_IOU_THRESHOLD: 0.7
    BG_IOU_THRESHOLD: 0.3
    BATCH_SIZE_PER_IMAGE: 256
    POSITIVE_FRACTION: 0.5
    PRE_NMS_TOP_N_TRAIN: 12000
    PRE_NMS_TOP_N_TEST: 6000
    POST_NMS_TOP_N_TRAIN: 2000
    POST_NMS_TOP_N_TEST: 1000
    FPN_POST_NMS_TOP_N_TRAIN: 2000
    FPN_POST_NMS_TOP_N_TEST: 2000
    NMS_THRESH: 0.7
    MIN_SIZE: 0
  ROI_HEADS:
    FG_IOU_THRESHOLD: 0.5
    BG_IOU_THRESHOLD: 0.3
    BBOX_REG_WEIGHTS: [10.0, 10.0, 5.0, 5.0]
    BATCH_SIZE_PER_IMAGE: 256
    POSITIVE_FRACTION: 0.25
    SCORE_THRESH: 0.01
    NMS: 0.3
    POST_NMS_PER_CLS_TOPN: 300
    NMS_FILTER_DUPLICATES: false
    DETECTIONS_PER_IMG: 256
  ROI_BOX_HEAD:
    POOLER_RESOLUTION: 7
    POOLER_SAMPLING_RATIO: 2
    POOLER_SCALES: [0.25, 0.125, 0.0625, 0.03125]
    MLP_HEAD_DIM: 2048                # the width of object and union features
  ROI_RELATION_HEAD:
    PREDICTOR: MotifPredictor
    USE_GT_BOX: true                  # with the next: PredCls; alone: SGCls; neither: SGDet
    USE_GT_OBJECT_LABEL: false
    PRIOR_FUSION: ""                  # sum (V + F) or smoothed (V + sigmoid(F) + M); empty lets the loss decide
    PREDICT_USE_BIAS: true            # use FREQ
    TRAIN_FREQUENCY_BIAS: true
    PREDICT_USE_VISION: true          # MOTIFS and Transformer: use union features
    OBJECT_CLASSIFICATION_REFINE: true  # report the head's object labels; false reports the detector's
    EMBED_DIM: 200
    CONTEXT_HIDDEN_DIM: 512
    CONTEXT_POOLING_DIM: 4096
    CONTEXT_DROPOUT_RATE: 0.2
    CONTEXT_OBJ_LAYER: 1
    CONTEXT_REL_LAYER: 1
    POOLING_ALL_LEVELS: true
    PAIR_GEOMETRY: masks              # masks, or layout: an MLP on labels and box coordinates, far cheaper
    FEATURE_DROPOUT_RATE: 0.0         # on pooled features, for small data sets
    BATCH_SIZE_PER_IMAGE: 64          # pairs
    POSITIVE_FRACTION: 0.25
    NUM_SAMPLE_PER_GT_REL: 4
    REQUIRE_BOX_OVERLAP: true
    ADD_GTBOX_TO_PROPOSAL_IN_TRAIN: false
    CONFIDENT_BACKGROUND: false       # SGDet: draw n background pairs from the 2n most confident, as PySGG does
    MAX_PROPOSAL_PAIR: 0              # test only the pairs of the most confident objects; 0 tests all
    LONGTAIL_PART_DICT: []            # h, b or t for each predicate; empty goes by the vocabulary or by frequency
    LABEL_SMOOTHING_LOSS: false
    LOSS:
      NAME: cross_entropy
    SAMPLER:
      NAME: uniform
    STAGES:
      NAME: single
      FIRST_MODEL: ""                 # a trained model or its folder, to use in place of training the first stage

SOLVER:
  OPTIMIZER: SGD                      # SGD or AdamW
  IMS_PER_BATCH: 16                   # of all processes together
  MAX_ITER: 40000
  BASE_LR: 0.002                      # in relation training, per image: it is multiplied by IMS_PER_BATCH
  BIAS_LR_FACTOR: 2.0
  MOMENTUM: 0.9
  WEIGHT_DECAY: 0.0005
  WEIGHT_DECAY_BIAS: 0.0
  GRAD_NORM_CLIP: 5.0                 # relation training only; 0 turns it off
  WARMUP_ITERS: 500
  WARMUP_FACTOR: 0.3333333333333333
  WARMUP_METHOD: linear               # linear or constant
  STEPS: [30000]                      # WarmupMultiStepLR multiplies by GAMMA at each
  GAMMA: 0.1
  SCHEDULE:
    TYPE: WarmupMultiStepLR           # or WarmupReduceLROnPlateau, WarmupCosineLR
    PATIENCE: 2                       # plateau: validations in a row that do not beat the best by THRESHOLD
    THRESHOLD: 0.0001
    COOLDOWN: 1
    FACTOR: 0.5
    MAX_DECAY_STEP: 7                 # training ends at this drop
    COSINE_START: 0                   # cosine: constant until here, or until the warm-up ends
    COSINE_FINAL_FACTOR: 0.0
  TO_VAL: true
  PRE_VAL: true                       # also validate before the first step
  VAL_PERIOD: 2500
  VAL_METRIC: ""                      # drives the plateau and model_best.pth; empty: R@100, score_wtd or mAP@0.5
  CHECKPOINT_PERIOD: 2500
  KEEP_CHECKPOINTS: 3                 # numbered ones, besides the best and the final; 0 keeps all
  LOG_PERIOD: 200

TEST:
  IMS_PER_BATCH: 8                    # of all processes together; results do not depend on it
  ZERO_SHOT_TRIPLETS: ""              # a fixed list; empty takes the triplets absent from training
  CUSTUM_EVAL: false                  # Scene-Graph-Benchmark's way to predict, as it spells it; see `sgg predict`
  CUSTUM_PATH: .                      # a folder of images, or a JSON list of their paths
  RELATION:
    LATER_NMS_PREDICTION_THRES: 0.3
    REQUIRE_OVERLAP: true             # SGDet: test only pairs whose boxes overlap
    PAIR_SHORTLIST: 0                 # test only this many promising pairs: faster, approximate; 0 tests all
    RELATION_NMS: false
    SCORER:
      NAME: softmax
