# PE-Net, which is in none of the tables
_BASE_: predcls.yaml
OUTPUT_DIR: checkpoints/paper/pe_net/sgdet
MODEL:
  ROI_RELATION_HEAD:
    USE_GT_BOX: false
    USE_GT_OBJECT_LABEL: false
TEST:
  RELATION:
    RELATION_NMS: false
