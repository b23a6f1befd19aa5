# MOTIFS with CogTree, on its authors' tree.
# It uses CogTree's own loss. For Table 2, the SCR authors' code also kept its main loss beside CogTree's.
_BASE_: ../motifs/predcls.yaml
OUTPUT_DIR: checkpoints/paper/motifs_cogtree/predcls
MODEL:
  ROI_RELATION_HEAD:
    LOSS:
      NAME: cogtree
      COGTREE:
        TREE: vg150
