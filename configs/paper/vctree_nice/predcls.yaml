# VCTree with NICE
_BASE_: ../vctree/predcls.yaml
OUTPUT_DIR: checkpoints/paper/vctree_nice/predcls
MODEL:
  ROI_RELATION_HEAD:
    STAGES:
      NAME: nice
