# MOTIFS with BPL-SA
_BASE_: ../motifs/predcls.yaml
OUTPUT_DIR: checkpoints/paper/motifs_bpl_sa/predcls
MODEL:
  ROI_RELATION_HEAD:
    STAGES:
      NAME: bpl_sa
SOLVER:
  IMS_PER_BATCH: 16
