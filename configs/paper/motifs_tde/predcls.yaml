# MOTIFS with TDE.
# TDE is applied in the test alone, and not in validation.
_BASE_: ../base.yaml
OUTPUT_DIR: checkpoints/paper/motifs_tde/predcls
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: CausalAnalysisPredictor
    CAUSAL:
      CONTEXT_LAYER: motifs
      EFFECT_TYPE: TDE
