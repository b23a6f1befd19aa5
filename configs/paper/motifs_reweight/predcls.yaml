# MOTIFS with Reweight
_BASE_: ../motifs/predcls.yaml
OUTPUT_DIR: checkpoints/paper/motifs_reweight/predcls
MODEL:
  ROI_RELATION_HEAD:
    LOSS:
      NAME: reweight
