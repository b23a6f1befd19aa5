# MOTIFS with DLFE
_BASE_: ../motifs/predcls.yaml
OUTPUT_DIR: checkpoints/paper/motifs_dlfe/predcls
SOLVER:
  IMS_PER_BATCH: 48
TEST:
  RELATION:
    SCORER:
      NAME: dlfe
