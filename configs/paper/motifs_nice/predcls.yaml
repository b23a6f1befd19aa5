# MOTIFS with NICE.
# The first model is trained with this head and this solver.
_BASE_: ../motifs/predcls.yaml
OUTPUT_DIR: checkpoints/paper/motifs_nice/predcls
MODEL:
  ROI_RELATION_HEAD:
    STAGES:
      NAME: nice
