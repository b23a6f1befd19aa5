# GPS-Net, with BGNN's recipe, on Open Images V6.
# That recipe is our assumption, because PySGG has no script for this head.
_BASE_: ../bgnn_plain/sgdet.yaml
OUTPUT_DIR: checkpoints/paper/gps_net/open_images_v6
DATASETS:
  TRAIN: [openimage_v6_train]
  VAL: [openimage_v6_val]
  TEST: [openimage_v6_test]
MODEL:
  PRETRAINED_DETECTOR_CKPT: checkpoints/pretrained_faster_rcnn/oiv6_det.pth
  ROI_RELATION_HEAD:
    PREDICTOR: GPSNetPredictor
SOLVER:
  VAL_METRIC: score_wtd
