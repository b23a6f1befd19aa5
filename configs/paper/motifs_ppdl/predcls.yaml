# MOTIFS with PPDL. Approximate: the paper's formula could not be confirmed
_BASE_: ../motifs/predcls.yaml
OUTPUT_DIR: checkpoints/paper/motifs_ppdl/predcls
MODEL:
  ROI_RELATION_HEAD:
    LOSS:
      NAME: ppdl
