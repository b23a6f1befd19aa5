# BGNN with CogTree, on its authors' tree
_BASE_: ../bgnn_plain/predcls.yaml
OUTPUT_DIR: checkpoints/paper/bgnn_cogtree/predcls
MODEL:
  ROI_RELATION_HEAD:
    LOSS:
      NAME: cogtree
      COGTREE:
        TREE: vg150
