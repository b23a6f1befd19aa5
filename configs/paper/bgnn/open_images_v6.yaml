# BGNN as published, with bi-level resampling, on Open Images V6
_BASE_: sgdet.yaml
OUTPUT_DIR: checkpoints/paper/bgnn/open_images_v6
DATASETS:
  TRAIN: [openimage_v6_train]
  VAL: [openimage_v6_val]
  TEST: [openimage_v6_test]
MODEL:
  PRETRAINED_DETECTOR_CKPT: checkpoints/pretrained_faster_rcnn/oiv6_det.pth
  ROI_RELATION_HEAD:
    SAMPLER:
      BILEVEL:
        INSTANCE_DROP_RATE: 0.85
SOLVER:
  VAL_METRIC: score_wtd
