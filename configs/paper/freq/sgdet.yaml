# FREQ
_BASE_: predcls.yaml
OUTPUT_DIR: checkpoints/paper/freq/sgdet
TEST:
  RELATION:
    REQUIRE_OVERLAP: true
MODEL:
  ROI_RELATION_HEAD:
    USE_GT_BOX: false
    USE_GT_OBJECT_LABEL: false
