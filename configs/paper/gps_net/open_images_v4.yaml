# GPS-Net, with BGNN's recipe, on Open Images V4.
# That recipe is our assumption, because PySGG has no script for this head.
_BASE_: open_images_v6.yaml
OUTPUT_DIR: checkpoints/paper/gps_net/open_images_v4
DATASETS:
  TRAIN: [openimage_v4_train]
  VAL: [openimage_v4_val]
  TEST: [openimage_v4_val]
MODEL:
  PRETRAINED_DETECTOR_CKPT: checkpoints/pretrained_faster_rcnn/oiv4_det.pth
SOLVER:
  VAL_METRIC: score_wtd
