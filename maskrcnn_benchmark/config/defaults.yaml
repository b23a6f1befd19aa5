# Every key, except the options of heads, losses, samplers, scorers and staged methods, which `sgg list` prints.
# A key that Scene-Graph-Benchmark has keeps its default, unless that selects a model without an FPN.
#
# role      what the key changes; `Role` in keys.py explains each
# range     [least] or [least, most]; any other number must not be negative
# when      the key has an effect only under this condition; `CONDITIONS` in in_use.py lists them
# file      it names files, which are compared by their content
# auto      besides "auto", it takes a value like this one
SEED: {default: 0, role: training, help: "Decides the initial weights, the order of the images and every random draw"}
DTYPE: {default: float32, choices: [float32, bfloat16, float16], role: [solver, test], help: "bfloat16 and float16 turn on mixed precision, in which box arithmetic and losses stay in float32. float16 skips a step that overflows, and on a CPU it runs as float32. With float32, a GPU does not use TF32"}
OUTPUT_DIR: {default: checkpoints/run, required: true, role: none, help: "The run's folder"}
DETECTED_SGG_DIR: {default: ., role: none, help: "Where TEST.CUSTUM_EVAL writes"}
GLOVE_DIR: {default: "", file: true, role: start, when: head, help: "The folder of glove.6B.200d.txt, or of Scene-Graph-Benchmark's .pt copy. A name that GloVe lacks takes the vector of its longest word, or else a random one. Without GloVe or a text encoder, label embeddings start at random"}
TEXT_ENCODER: {default: "", file: true, role: [start, test], when: head, help: "A model on the Hub, or its folder, that gives the label embeddings in place of GloVe. A name's vector is cut or padded to EMBED_DIM, and an underscore is read as a space"}
PLUGINS: {default: [], file: true, role: [training, test], help: "Python files to run, which register more heads, losses and other parts"}

DATASETS:
  ROOT: {default: datasets, role: none, help: "The folder in which the benchmarks, and data sets with relative paths, are looked for"}
  TRAIN: {default: [], file: true, role: training, help: "The training sets: paths of JSON files, or names of benchmarks such as GQA_200_train"}
  VAL: {default: [], file: true, role: [validation, test], help: "The validation sets, scored as one"}
  TEST: {default: [], file: true, role: test, help: "The test sets, each scored alone"}
  OVERFIT: {default: 0, role: training, help: "Train, validate and test on only this many training images, to see whether a model can learn at all. 0 is off"}
  TO_TEST: {default: "", choices: ["", train, val, test], file: true, role: test, help: "`sgg test` reads that split instead of TEST"}
  NOVEL: {default: "", file: true, role: [training, test], help: "Names to withhold from training, and to score apart: ovd, ovr, ovdr, or a file of your own lists"}
  ACROSS: {default: false, role: test, help: "The test sets may be other data sets. Images that the model has seen are left out, and names that it lacks count as missed"}
  DETECTIONS: {default: "", file: true, role: [training, test], when: head, help: "A COCO results file: SGDet on another detector's boxes. It may also be a whole COCO file, whose `categories` and `images` name its classes and files. Detections of a class that the model lacks are passed over"}
  PROTOCOL: {default: "", choices: ["", vg, open_images], role: test, help: "Whose metrics to compute: Visual Genome's or Open Images'. If it is empty, the data set decides"}
  VG_VAL_IMAGES: {default: 5000, range: [1], file: true, role: [training, test], help: "How many training images of Visual Genome, GQA-200 or PSG are used for validation. If there are no more than that, a fifth are"}

DATALOADER:
  NUM_WORKERS: {default: 4, role: machine, help: "Loader processes for each training process"}
  SIZE_DIVISIBILITY: {default: 32, role: [training, test], when: pixels, help: "Images are padded to a multiple of this"}

INPUT:
  MIN_SIZE_TRAIN: {default: [800], range: [1, 10000], required: true, role: training, when: resized, help: "The short side in training. One is drawn for each image"}
  MAX_SIZE_TRAIN: {default: 1333, range: [1, 10000], role: training, when: resized, help: "The limit of the long side in training"}
  MIN_SIZE_TEST: {default: 800, range: [1, 10000], role: test, when: resized, help: "The short side at test time"}
  MAX_SIZE_TEST: {default: 1333, range: [1, 10000], role: test, when: resized, help: "The limit of the long side at test time"}
  HORIZONTAL_FLIP_PROB_TRAIN: {default: auto, auto: 0.5, range: [0, 1], role: training, help: "The share of training images that are mirrored. auto is 0.5 on the published benchmarks, and 0 on other data"}
  MIRRORED_NAMES: {default: [], role: training, help: "Classes or predicates that swap in a mirror, such as [west of = east of]"}
  AUGMENTATION: {default: none, choices: [none, strong, crop], role: training, help: "strong is DRM's: changes of colour, shifts, shears, a rotation and erased squares. crop is DETR's: half of the images are a random part"}
  VIEWS: {default: 1, range: [1, 16], role: training, help: "How often each training image is in its batch, each time with its own size, flip and augmentation"}
  PIXEL_MEAN: {default: [102.9801, 115.9465, 122.7717], length: 3, role: detector, when: pixels, help: "Subtracted from the pixels. timm backbones bring their own"}
  PIXEL_STD: {default: [1.0, 1.0, 1.0], length: 3, range: [1.0e-6], role: detector, when: pixels, help: "Divides the pixels. timm backbones bring their own"}
  TO_BGR255: {default: true, role: detector, when: pixels, help: "False gives RGB in 0..1. timm backbones bring their own"}

MODEL:
  DEVICE: {default: auto, role: machine, help: "auto, cpu, cuda or cuda:N"}
  NAME: {default: auto, role: model, help: "The kind of model: two_stage, faster_rcnn, egtr or a plug-in's. auto lets RELATION_ON choose"}
  RELATION_ON: {default: false, role: [training, test], when: sgb_kind, help: "True is a two-stage model. False trains or tests the detector alone"}
  WEIGHT: {default: "", file: true, role: [start, test], help: "The weights to start from or to test: a checkpoint, a run's folder, an exported folder, hf://owner/name or sgg://ready. catalog://... means ImageNet weights, which timm downloads from the Hub"}
  PRETRAINED_DETECTOR_CKPT: {default: "", file: true, role: [start, test], when: perception, help: "The trained Faster R-CNN for relation training: a checkpoint, a run's folder or an exported folder"}
  PERCEPTION:
    NAME: {default: auto, role: detector, when: perception, help: "What finds the objects and gives the feature maps. auto is hub if HUB_DETECTOR.NAME is set, faster_rcnn if CONV_BODY has an FPN, and otherwise backbone"}
  HUB_DETECTOR:
    NAME: {default: "", file: true, role: [training, test], when: hub_detector, help: "A detector on the Hugging Face Hub, as owner/model, or its folder. To get another revision than the one that you have downloaded, write owner/model@commit"}
    PROMPTS: {default: ["{}", "a photo of a {}"], required: true, role: [training, test], when: hub_detector, help: "What an open-vocabulary detector is asked for, with {} as the class name. Their logits are averaged"}
    CLASS_MAP: {default: [], role: [training, test], when: hub_detector, help: "Renames a closed detector's classes to yours, such as [couch = sofa]"}
    IMAGE_SIZE: {default: 0, range: [0, 4000], role: [training, test], when: hub_detector, help: "The short side to which the detector resizes an image. 0 takes the detector's own size"}
    TOKENS: {default: false, role: detector, when: hub, help: "Give the head the detector's output token for each object, as its feature. A given box takes the token of the most confident candidate that fits it"}
    TRAIN: {default: none, choices: [none, top, all], role: training, when: hub_boxes, help: "How much of the detector learns with the relation head: nothing, a small network on top of it, or that top and the whole detector"}
    TOP_LR_FACTOR: {default: 1.0, role: solver, when: trained_top, help: "Multiplies the learning rate of the top"}
    TRUNK_LR_FACTOR: {default: 0.005, role: solver, when: trained_trunk, help: "Multiplies the learning rate of the pretrained network"}
    PRECISION: {default: auto, choices: [auto, float32, fast], role: [training, test], when: hub_detector, help: "fast runs the frozen network in half precision on a GPU, and OWL-ViT or OWLv2 in int8 on an x86 CPU with AVX2. Scores then differ a little between kinds of processor. With auto, a trained model keeps its precision, and a new model is fast only with TRAIN top"}
  FEATURE_CACHE:
    DIR: {default: ~/.cache/sgg/features, role: machine, help: "Where the output of frozen networks is kept"}
    LIMIT_GB: {default: 0.0, role: machine, help: "The cache's size. 0 turns it off. A full cache drops the entries of other networks, and then stores no more. A mirrored image is a second entry, and an image takes about 2.4 MB with resnet18_cpu.yaml"}
  BACKBONE:
    CONV_BODY: {default: R-50-FPN, role: detector, when: perception, help: "R-50-FPN, R-101-FPN, R-152-FPN, timm/NAME-FPN, timm/NAME (no detector) or none"}
    IMAGE_SIZE: {default: 0, range: [0, 4000], role: detector, when: box_averages, help: "The side of the square to which the backbone resizes an image. 0 takes the size at which the backbone was trained"}
    FREEZE_CONV_BODY_AT: {default: 2, role: training, when: detector_training, help: "How many stages are frozen, the stem being the first"}
    FREEZE_BATCH_NORM: {default: true, role: training, when: detector_training, help: "False suits a backbone that starts at random"}
    RANDOM: {default: false, role: start, when: pooled_relations, help: "The frozen backbone is meant to have no pretrained weights. Otherwise the results of such a run are marked"}
    COMPILE: {default: false, role: machine, help: "Relation models run the frozen backbone through torch.compile"}
  RESNETS:
    NUM_GROUPS: {default: 1, range: [1], role: detector, when: pixels, help: "Above 1 makes a ResNeXt"}
    WIDTH_PER_GROUP: {default: 64, range: [1], role: detector, when: pixels, help: "Channels of a group in the first stage"}
    STRIDE_IN_1X1: {default: true, role: detector, when: pixels, help: "A block strides in its first convolution, not in the 3x3 one"}
    STEM_OUT_CHANNELS: {default: 64, range: [1], role: detector, when: pixels, help: "Channels after the stem"}
    RES2_OUT_CHANNELS: {default: 256, range: [1], role: detector, when: pixels, help: "Channels after the first stage"}
    BACKBONE_OUT_CHANNELS: {default: 256, range: [1], role: detector, when: pixels, help: "Channels of the FPN, and of pooled union features"}
  RPN:
    ANCHOR_SIZES: {default: [32, 64, 128, 256, 512], range: [1], role: [training, test], when: detector, help: "The size of the anchors on each level of the FPN"}
    ANCHOR_STRIDE: {default: [4, 8, 16, 32, 64], range: [1], role: [training, test], when: detector, help: "The pixels between two anchors, on each level of the FPN"}
    ASPECT_RATIOS: {default: [0.5, 1.0, 2.0], range: [1.0e-6], required: true, role: [training, test], when: detector, help: "The aspect ratios of the anchors"}
    RPN_MID_CHANNEL: {default: 512, range: [1], role: detector, when: detector, help: "The width of its hidden layer"}
    STRADDLE_THRESH: {default: 0, range: [-1], role: training, when: detector_training, help: "Anchors that pass the edge by more pixels get no loss. -1 keeps all"}
    FG_IOU_THRESHOLD: {default: 0.7, range: [0, 1], role: training, when: detector_training, help: "An anchor is an object from this overlap on"}
    BG_IOU_THRESHOLD: {default: 0.3, range: [0, 1], role: training, when: detector_training, help: "An anchor is background below this overlap"}
    BATCH_SIZE_PER_IMAGE: {default: 256, range: [1], role: training, when: detector_training, help: "Anchors that get a loss"}
    POSITIVE_FRACTION: {default: 0.5, range: [0, 1], role: training, when: detector_training, help: "The largest share of objects among them"}
    PRE_NMS_TOP_N_TRAIN: {default: 12000, range: [1], role: training, when: detector, help: "Proposals of a level before NMS"}
    PRE_NMS_TOP_N_TEST: {default: 6000, range: [1], role: test, when: detector, help: "Proposals of a level before NMS, in a test"}
    POST_NMS_TOP_N_TRAIN: {default: 2000, range: [1], role: training, when: detector, help: "Proposals of a level after NMS"}
    POST_NMS_TOP_N_TEST: {default: 1000, range: [1], role: test, when: detector, help: "Proposals of a level after NMS, in a test"}
    FPN_POST_NMS_TOP_N_TRAIN: {default: 2000, range: [1], role: training, when: detector, help: "Proposals of an image"}
    FPN_POST_NMS_TOP_N_TEST: {default: 2000, range: [1], role: test, when: detector, help: "Proposals of an image, in a test"}
    NMS_THRESH: {default: 0.7, range: [0, 1], role: [training, test], when: detector, help: "The IoU of the NMS among proposals"}
    MIN_SIZE: {default: 0, role: [training, test], when: detector, help: "Smaller proposals are dropped"}
  ROI_HEADS:
    FG_IOU_THRESHOLD: {default: 0.5, range: [0, 1], role: training, when: detections, help: "A proposal or a detection matches a true box from this overlap on"}
    BG_IOU_THRESHOLD: {default: 0.3, range: [0, 1], role: training, when: detector, help: "A proposal is background below this overlap"}
    BBOX_REG_WEIGHTS: {default: [10.0, 10.0, 5.0, 5.0], length: 4, range: [1.0e-6], role: detector, when: detector, help: "The scales of the box regression"}
    BATCH_SIZE_PER_IMAGE: {default: 256, range: [1], role: training, when: detector, help: "Proposals that get a loss"}
    POSITIVE_FRACTION: {default: 0.25, range: [0, 1], role: training, when: detector, help: "The largest share of objects among them"}
    SCORE_THRESH: {default: 0.01, range: [0, 1], role: [training, test], when: any_detector, help: "Less confident detections are dropped"}
    NMS: {default: 0.3, range: [0, 1], role: [training, test], when: any_detector, help: "The IoU of the NMS within a class"}
    POST_NMS_PER_CLS_TOPN: {default: 300, role: [training, test], when: detector, help: "Detections of a class after NMS"}
    NMS_FILTER_DUPLICATES: {default: false, role: [training, test], when: detector, help: "A proposal keeps only its best class"}
    DETECTIONS_PER_IMG: {default: 256, range: [1, 1000], role: [training, test], when: detections, help: "The most confident detections that an image keeps"}
  ROI_BOX_HEAD:
    POOLER_RESOLUTION: {default: 7, range: [1], role: detector, when: pixels, help: "The side of RoIAlign's grid"}
    POOLER_SAMPLING_RATIO: {default: 2, range: [1], role: detector, when: pixels, help: "Samples along a side of each cell"}
    POOLER_SCALES: {default: [0.25, 0.125, 0.0625, 0.03125], range: [1.0e-6], required: true, role: detector, when: pixels, help: "The levels that are pooled. A plain vision transformer has one, which is used"}
    MLP_HEAD_DIM: {default: 2048, range: [1], role: detector, when: perception, help: "The width of object and union features"}
  ROI_RELATION_HEAD:
    PREDICTOR: {default: MotifPredictor, role: model, when: head, help: "The relation head"}
    BODY_WEIGHTS: {default: "", file: true, role: start, when: head_with_body, help: "A ResNet's state dict, from which DT2 starts in place of ImageNet's"}
    USE_GT_BOX: {default: true, role: [training, test], when: relations, help: "Boxes are given: PredCls or SGCls. False is SGDet"}
    USE_GT_OBJECT_LABEL: {default: false, role: [training, test], when: relations, help: "Labels are given too: PredCls"}
    PRIOR_FUSION: {default: "", choices: ["", sum, smoothed], role: model, when: head, help: "How FREQ is added to the head's logits; see docs/models.md#fusion. Empty lets the loss decide"}
    PREDICT_USE_BIAS: {default: true, role: model, when: head, help: "Add FREQ, the table of how often each predicate joins two classes, to the head's logits"}
    TRAIN_FREQUENCY_BIAS: {default: true, role: training, when: head, help: "The FREQ table is trained"}
    PREDICT_USE_VISION: {default: true, role: model, when: head, help: "MOTIFS and Transformer use union features"}
    OBJECT_CLASSIFICATION_REFINE: {default: true, role: test, when: head, help: "Report the head's object labels. False reports the detector's"}
    EMBED_DIM: {default: auto, auto: 200, range: [1], role: model, when: head, help: "The width of label embeddings. auto is 200, or 300 for PE-Net"}
    CONTEXT_HIDDEN_DIM: {default: 512, range: [1], role: model, when: head, help: "The width of a head's context"}
    CONTEXT_POOLING_DIM: {default: 4096, range: [1], role: model, when: head, help: "The width of its pair features"}
    CONTEXT_DROPOUT_RATE: {default: 0.2, range: [0, 1], role: training, when: head, help: "Dropout in the context"}
    CONTEXT_OBJ_LAYER: {default: 1, range: [1], role: model, when: head, help: "Layers of the object context"}
    CONTEXT_REL_LAYER: {default: 1, range: [1], role: model, when: head, help: "Layers of the edge context"}
    POOLING_ALL_LEVELS: {default: true, role: model, when: pooled_relations, help: "A union box is pooled from every level"}
    PAIR_GEOMETRY: {default: masks, choices: [masks, layout], role: model, when: pooled_relations, help: "A union feature is the same for (a, b) and (b, a), and this is added to tell them apart. masks draws the two boxes, as Scene-Graph-Benchmark does. layout is an MLP on labels and box coordinates, and far cheaper"}
    FEATURE_DROPOUT_RATE: {default: 0.0, range: [0, 1], role: training, when: head, help: "Dropout on pooled features, for small data sets"}
    BATCH_SIZE_PER_IMAGE: {default: 64, range: [1], role: training, when: head, help: "Pairs of an image that are trained on"}
    POSITIVE_FRACTION: {default: 0.25, range: [0, 1], role: training, when: head, help: "The largest share of related pairs among them"}
    PAIR_PREDICATE: {default: random, choices: [random, rarest, all], role: training, when: relations, help: "What a pair with several annotated predicates trains on. With all, it is in the batch once for each"}
    NUM_SAMPLE_PER_GT_REL: {default: 4, range: [1], role: training, when: sgdet, help: "SGDet: pairs of detections for each true relation"}
    REQUIRE_BOX_OVERLAP: {default: true, role: training, when: sgdet, help: "SGDet: train only on pairs whose boxes overlap"}
    ADD_GTBOX_TO_PROPOSAL_IN_TRAIN: {default: false, role: training, when: detections, help: "In SGDet and in detector training, the true boxes join the proposals, or a Hub detector's detections"}
    CONFIDENT_BACKGROUND: {default: false, role: training, when: sgdet, help: "SGDet: draw n background pairs from the 2n most confident, as PySGG does"}
    LABEL_SMOOTHING_LOSS: {default: false, role: training, when: head, help: "Spread 0.01 of each label over all classes, in cross-entropy"}
    MAX_PROPOSAL_PAIR: {default: 0, role: test, when: head, help: "Test only this many pairs, of the most confident objects. 0 tests all. A head that reads all pairs at once, such as BGNN, may need this above 256 boxes an image"}
    LONGTAIL_PART_DICT: {default: [], choices: ["", h, b, t], role: test, when: relations, help: "A letter for each predicate, which puts it in the head, body or tail group. If it is empty, VG150 has BGNN's groups, and other data is divided by frequency"}
    LOSS:
      NAME: {default: cross_entropy, role: training, when: head, help: "The predicate loss"}
    SAMPLER:
      NAME: {default: uniform, role: training, when: relations, help: "How images and relations are resampled"}
    STAGES:
      NAME: {default: single, role: training, when: head, help: "A method that trains in several stages. All use the head and the solver of the config. Once the final stage has a checkpoint, stages/ is no longer needed, and a new learning rate applies to that stage alone"}
      FIRST_MODEL: {default: "", file: true, role: start, when: head, help: "A trained model or its folder, to use in place of training the first stage"}

SOLVER:
  OPTIMIZER: {default: SGD, choices: [SGD, AdamW], role: training, help: "The optimiser"}
  IMS_PER_BATCH: {default: 16, range: [1], role: training, help: "Images in a step, of all processes together"}
  MAX_ITER: {default: 40000, role: solver, help: "The number of training steps"}
  BASE_LR: {default: 0.002, role: solver, help: "The learning rate for each image: it is multiplied by IMS_PER_BATCH"}
  BIAS_LR_FACTOR: {default: 2.0, role: solver, help: "Multiplies the learning rate of biases and of FREQ"}
  MOMENTUM: {default: 0.9, range: [0, 1], role: solver, help: "SGD's momentum, or AdamW's first beta"}
  ADAM_EPS: {default: 1.0e-8, range: [1.0e-30], role: solver, when: adam, help: "What AdamW adds to the root of its second moment"}
  WEIGHT_DECAY: {default: 0.0005, role: solver, help: "The weight decay of all parameters but the biases"}
  WEIGHT_DECAY_BIAS: {default: 0.0, role: solver, help: "The weight decay of biases and of FREQ"}
  GRAD_NORM_CLIP: {default: 5.0, role: solver, when: relations, help: "The largest norm of the gradient. 0 turns clipping off"}
  WARMUP_ITERS: {default: 500, role: solver, help: "Steps of warm-up"}
  WARMUP_FACTOR: {default: 0.3333333333333333, role: solver, help: "The share of the learning rate at which the warm-up starts"}
  WARMUP_METHOD: {default: linear, choices: [linear, constant], role: solver, help: "The shape of the warm-up"}
  STEPS: {default: [30000], role: solver, when: multi_step, help: "The steps at which the learning rate is multiplied by GAMMA"}
  GAMMA: {default: 0.1, role: solver, when: multi_step, help: "Multiplies the learning rate at each of STEPS"}
  SCHEDULE:
    TYPE: {default: WarmupMultiStepLR, choices: [WarmupMultiStepLR, WarmupReduceLROnPlateau, WarmupCosineLR], role: solver, help: "The learning rate drops at fixed steps, drops when validation stops improving, or follows a cosine. The cosine spans MAX_ITER, so extending such a run does not equal a longer run"}
    PATIENCE: {default: 2, range: [1], role: solver, when: plateau, help: "The rate drops after this many validations in a row that do not beat the best by THRESHOLD"}
    THRESHOLD: {default: 0.0001, role: solver, when: plateau, help: "The least gain in the validation metric that counts as an improvement"}
    COOLDOWN: {default: 1, role: solver, when: plateau, help: "Validations after a drop that do not count"}
    FACTOR: {default: 0.5, role: solver, when: plateau, help: "A drop multiplies the learning rate by this"}
    MAX_DECAY_STEP: {default: 7, range: [1], role: solver, when: plateau, help: "Training ends when the learning rate has dropped this many times"}
    COSINE_START: {default: 0, role: solver, when: cosine, help: "The learning rate is constant until this step, or until the warm-up ends"}
    COSINE_FINAL_FACTOR: {default: 0.0, role: solver, when: cosine, help: "The share of the learning rate that is left at the end"}
  TO_VAL: {default: true, role: validation, help: "Validate during training"}
  PRE_VAL: {default: true, role: none, help: "Also validate before the first step"}
  VAL_PERIOD: {default: 2500, range: [1], role: validation, when: validation, help: "Steps between validations"}
  VAL_METRIC: {default: "", role: validation, when: validation, help: "The metric that picks model_best.pth, and that WarmupReduceLROnPlateau watches. If it is empty, it is R@100, or F@100 with a debiasing method. On Open Images it is then score_wtd, and for a detector mAP@0.5"}
  VAL_AS_TEST: {default: false, role: validation, when: validation, help: "Validation also applies the head's options for testing, such as TDE"}
  CHECKPOINT_PERIOD: {default: 2500, range: [1], role: none, help: "Steps between checkpoints"}
  KEEP_CHECKPOINTS: {default: 3, role: none, help: "How many numbered checkpoints stay, besides the best and the final. 0 keeps all"}
  LOG_PERIOD: {default: 200, range: [1], role: none, help: "Steps between lines of the log"}

LOGGER:
  NAME: {default: tensorboard, role: machine, help: "Where the curves of training go. wandb and mlflow are used in addition to tensorboard"}

TEST:
  IMS_PER_BATCH: {default: 8, range: [1], role: none, help: "Images at a time, of all processes together"}
  ZERO_SHOT_TRIPLETS: {default: "", file: true, role: test, when: relations, help: "A file with a fixed list of zero-shot triplets. If it is empty, they are the triplets that training lacks"}
  COUNT_OPERATIONS: {default: false, role: none, help: "Also count the multiply-adds of an image, for the operations column of tables. It is the mean over up to 100 test images, and needs the feature cache turned off. A sweep sets this key itself if its METRICS has operations"}
  CUSTUM_EVAL: {default: false, role: none, help: "Scene-Graph-Benchmark's way to predict, as it spells it; see `sgg predict`"}
  CUSTUM_PATH: {default: ., role: none, help: "The images for CUSTUM_EVAL: a folder, or a JSON list of their paths"}
  RELATION:
    LATER_NMS_PREDICTION_THRES: {default: 0.3, range: [0, 1], role: test, when: sgdet, help: "SGDet: two detections that overlap this much cannot get the same label"}
    REQUIRE_OVERLAP: {default: true, role: test, when: sgdet, help: "SGDet: test only pairs whose boxes overlap"}
    MATCHING: {default: many_to_one, choices: [many_to_one, one_to_one], role: test, when: relations, help: "With one_to_one, only the best box of a true object stands for it, so a duplicate buys no second guess"}
    PAIR_SHORTLIST: {default: 0, role: test, when: head, help: "Test only this many promising pairs, which is faster and approximate. 0 tests all"}
    RELATION_NMS: {default: false, role: test, when: head, help: "Pairs of nearly the same boxes cannot get the same predicate"}
    SCORER:
      NAME: {default: softmax, role: test, when: head, help: "Turns logits into ranking scores"}
