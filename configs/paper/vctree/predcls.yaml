# VCTree.
# CLASS_PRIOR sum is the published choice, and not our default.
_BASE_: ../base.yaml
OUTPUT_DIR: checkpoints/paper/vctree/predcls
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: VCTreePredictor
    VCTREE:
      CLASS_PRIOR: sum
