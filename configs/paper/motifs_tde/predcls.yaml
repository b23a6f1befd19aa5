# MOTIFS with TDE
_BASE_: ../base.yaml
OUTPUT_DIR: checkpoints/paper/motifs_tde/predcls
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: CausalAnalysisPredictor
    CAUSAL:
      CONTEXT_LAYER: motifs
      EFFECT_TYPE: TDE
