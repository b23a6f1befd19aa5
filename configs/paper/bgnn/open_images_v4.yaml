# BGNN as published, with bi-level resampling, on Open Images V4. V4 has no test annotations.
_BASE_: sgdet.yaml
OUTPUT_DIR: checkpoints/paper/bgnn/open_images_v4
DATASETS:
  TRAIN: [openimage_v4_train]
  VAL: [openimage_v4_val]
  TEST: [openimage_v4_val]
MODEL:
  PRETRAINED_DETECTOR_CKPT: checkpoints/pretrained_faster_rcnn/oiv4_det.pth
  ROI_RELATION_HEAD:
    SAMPLER:
      BILEVEL:
        INSTANCE_DROP_RATE: 0.85
SOLVER:
  VAL_METRIC: score_wtd
