# Put this file in the folder where you ran `sgg demo`, with my_perception.py, and run:
#   sgg train --config-file my_perception.yaml
_BASE_: configs/demo/boxes.yaml
PLUGINS: [my_perception.py]
OUTPUT_DIR: checkpoints/my_perception
MODEL:
  PERCEPTION: {NAME: blobs}
  ROI_RELATION_HEAD: {USE_GT_BOX: false, USE_GT_OBJECT_LABEL: false}  # SGDet
