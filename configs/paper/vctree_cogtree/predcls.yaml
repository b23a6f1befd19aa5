# VCTree with CogTree, on its authors' tree
_BASE_: ../vctree/predcls.yaml
OUTPUT_DIR: checkpoints/paper/vctree_cogtree/predcls
MODEL:
  ROI_RELATION_HEAD:
    LOSS:
      NAME: cogtree
      COGTREE:
        TREE: vg150
