# VCTree with NICE.
# The first model is trained with this head and this solver. NICE's authors relabel with MOTIFS for every head.
_BASE_: ../vctree/predcls.yaml
OUTPUT_DIR: checkpoints/paper/vctree_nice/predcls
MODEL:
  ROI_RELATION_HEAD:
    STAGES:
      NAME: nice
