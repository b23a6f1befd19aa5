# MOTIFS with CogTree, on its authors' tree
_BASE_: predcls.yaml
OUTPUT_DIR: checkpoints/paper/motifs_cogtree/sgcls
MODEL:
  ROI_RELATION_HEAD:
    USE_GT_OBJECT_LABEL: false
