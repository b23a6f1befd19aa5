# MOTIFS with PCPL
_BASE_: ../motifs/predcls.yaml
OUTPUT_DIR: checkpoints/paper/motifs_pcpl/predcls
MODEL:
  ROI_RELATION_HEAD:
    LOSS:
      NAME: pcpl
SOLVER:
  IMS_PER_BATCH: 48
