# MOTIFS with CogTree, on its authors' tree
_BASE_: ../motifs/predcls.yaml
OUTPUT_DIR: checkpoints/paper/motifs_cogtree/predcls
MODEL:
  ROI_RELATION_HEAD:
    LOSS:
      NAME: cogtree
      COGTREE:
        TREE: vg150
