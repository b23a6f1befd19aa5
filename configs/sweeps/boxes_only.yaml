# The comparison of docs/results.md: every head with cross-entropy and with SCR, and every debiasing method on MOTIFS.
# Each method has its default options, except those that boxes_only.yaml scales to this smaller set, and all share its solver.
# "Causal" is the causal head on MOTIFS' context, which TDE needs. Relation NMS lifts any head, so compare that row only
# with others that use it. The rows of docs/results/vg150_boxes.csv come from two machines of one kind, and each gap is
# against MOTIFS on the same machine.
CONFIG: configs/boxes_only.yaml
OUTPUT_DIR: checkpoints/sweeps/boxes_only
BASELINE: MOTIFS
ROWS:
  FREQ: {MODEL.ROI_RELATION_HEAD.PREDICTOR: FrequencyPredictor}
  MOTIFS: {SEEDS: [0, 1, 2], CURVES: [mixture, logit_adjustment]}
  MOTIFS + SCR: {SEEDS: [0, 1, 2], CURVES: [mixture], MODEL.ROI_RELATION_HEAD.LOSS.NAME: scr}
  MOTIFS + Reweight: {MODEL.ROI_RELATION_HEAD.LOSS.NAME: reweight}
  MOTIFS + class-balanced: {MODEL.ROI_RELATION_HEAD.LOSS.NAME: class_balanced}
  MOTIFS + focal: {MODEL.ROI_RELATION_HEAD.LOSS.NAME: focal}
  MOTIFS + PCPL: {MODEL.ROI_RELATION_HEAD.LOSS.NAME: pcpl}
  MOTIFS + PPDL (approximate): {MODEL.ROI_RELATION_HEAD.LOSS.NAME: ppdl}
  MOTIFS + GCL: {MODEL.ROI_RELATION_HEAD.LOSS.NAME: gcl}
  MOTIFS + EICR: {MODEL.ROI_RELATION_HEAD.LOSS.NAME: eicr}
  MOTIFS + bi-level resampling: {MODEL.ROI_RELATION_HEAD.SAMPLER.NAME: bilevel}
  MOTIFS + CogTree: {FROM: MOTIFS, MODEL.ROI_RELATION_HEAD.LOSS.NAME: cogtree}
  MOTIFS + BPL-SA: {FROM: MOTIFS, MODEL.ROI_RELATION_HEAD.STAGES.NAME: bpl_sa}
  MOTIFS + NICE: {FROM: MOTIFS, MODEL.ROI_RELATION_HEAD.STAGES.NAME: nice}
  # These two train their own first model, since theirs has no FREQ.
  MOTIFS + IETrans: {MODEL.ROI_RELATION_HEAD.STAGES.NAME: ietrans}
  MOTIFS + IETrans + Rwt: {MODEL.ROI_RELATION_HEAD: {STAGES.NAME: ietrans, LOSS.NAME: median_reweight}}
  MOTIFS + ACBS: {FROM: MOTIFS, MODEL.ROI_RELATION_HEAD.STAGES.NAME: acbs}
  MOTIFS + DLFE: {FROM: MOTIFS, TEST.RELATION.SCORER.NAME: dlfe}
  MOTIFS + logit adjustment: {FROM: MOTIFS, TEST.RELATION.SCORER.NAME: logit_adjustment}
  MOTIFS + mixture: {FROM: MOTIFS, TEST.RELATION.SCORER.NAME: mixture}
  Causal: {MODEL.ROI_RELATION_HEAD.PREDICTOR: CausalAnalysisPredictor}
  Causal + TDE: {FROM: Causal, MODEL.ROI_RELATION_HEAD.CAUSAL.EFFECT_TYPE: TDE}
  Causal + SCR: {MODEL.ROI_RELATION_HEAD: {PREDICTOR: CausalAnalysisPredictor, LOSS.NAME: scr}}
  VCTree: {MODEL.ROI_RELATION_HEAD.PREDICTOR: VCTreePredictor}
  VCTree + SCR: {MODEL.ROI_RELATION_HEAD: {PREDICTOR: VCTreePredictor, LOSS.NAME: scr}}
  SG-Transformer: {MODEL.ROI_RELATION_HEAD.PREDICTOR: SGTransformerPredictor}
  SG-Transformer + SCR: {MODEL.ROI_RELATION_HEAD: {PREDICTOR: SGTransformerPredictor, LOSS.NAME: scr}}
  Transformer: {MODEL.ROI_RELATION_HEAD.PREDICTOR: TransformerPredictor}
  Transformer + SCR: {MODEL.ROI_RELATION_HEAD: {PREDICTOR: TransformerPredictor, LOSS.NAME: scr}}
  BGNN: {MODEL.ROI_RELATION_HEAD.PREDICTOR: BGNNPredictor}
  BGNN + SCR: {MODEL.ROI_RELATION_HEAD: {PREDICTOR: BGNNPredictor, LOSS.NAME: scr}}
  IMP+: {MODEL.ROI_RELATION_HEAD.PREDICTOR: IMPPredictor}
  IMP+ + SCR: {MODEL.ROI_RELATION_HEAD: {PREDICTOR: IMPPredictor, LOSS.NAME: scr}}
  KERN: {MODEL.ROI_RELATION_HEAD.PREDICTOR: KERNPredictor}
  KERN + SCR: {MODEL.ROI_RELATION_HEAD: {PREDICTOR: KERNPredictor, LOSS.NAME: scr}}
  MSDN: {MODEL.ROI_RELATION_HEAD.PREDICTOR: MSDNPredictor}
  MSDN + SCR: {MODEL.ROI_RELATION_HEAD: {PREDICTOR: MSDNPredictor, LOSS.NAME: scr}}
  G-RCNN: {MODEL.ROI_RELATION_HEAD.PREDICTOR: AGRCNNPredictor}
  G-RCNN + SCR: {MODEL.ROI_RELATION_HEAD: {PREDICTOR: AGRCNNPredictor, LOSS.NAME: scr}}
  GPS-Net: {MODEL.ROI_RELATION_HEAD.PREDICTOR: GPSNetPredictor}
  GPS-Net + SCR: {MODEL.ROI_RELATION_HEAD: {PREDICTOR: GPSNetPredictor, LOSS.NAME: scr}}
  RelDN: {MODEL.ROI_RELATION_HEAD.PREDICTOR: RelDNPredictor}
  RelDN + SCR: {MODEL.ROI_RELATION_HEAD: {PREDICTOR: RelDNPredictor, LOSS.NAME: scr}}
  PE-Net: {MODEL.ROI_RELATION_HEAD.PREDICTOR: PrototypeEmbeddingNetwork}
  PE-Net + relation NMS: {FROM: PE-Net, TEST.RELATION.RELATION_NMS: true}
  PE-Net + SCR: {MODEL.ROI_RELATION_HEAD: {PREDICTOR: PrototypeEmbeddingNetwork, LOSS.NAME: scr}}
  SHA: {MODEL.ROI_RELATION_HEAD.PREDICTOR: SHAPredictor}
  SHA + SCR: {MODEL.ROI_RELATION_HEAD: {PREDICTOR: SHAPredictor, LOSS.NAME: scr}}
  SHA + GCL: {MODEL.ROI_RELATION_HEAD: {PREDICTOR: SHAPredictor, LOSS.NAME: gcl}}
  DRM: {MODEL.ROI_RELATION_HEAD.PREDICTOR: DRMPredictor}
  DRM + SCR: {MODEL.ROI_RELATION_HEAD: {PREDICTOR: DRMPredictor, LOSS.NAME: scr}}
  DRM + transfer: {FROM: DRM, MODEL.ROI_RELATION_HEAD.STAGES.NAME: drm}
  SQUAT: {MODEL.ROI_RELATION_HEAD.PREDICTOR: SquatPredictor}
  SQUAT + SCR: {MODEL.ROI_RELATION_HEAD: {PREDICTOR: SquatPredictor, LOSS.NAME: scr}}
  SQUAT + bi-level resampling: {MODEL.ROI_RELATION_HEAD: {PREDICTOR: SquatPredictor, SAMPLER.NAME: bilevel}}
  Light: {CURVES: [mixture], MODEL.ROI_RELATION_HEAD.PREDICTOR: LightPredictor}
  Light + SCR: {MODEL.ROI_RELATION_HEAD: {PREDICTOR: LightPredictor, LOSS.NAME: scr}}
  REACT++: {CURVES: [mixture], MODEL.ROI_RELATION_HEAD.PREDICTOR: REACTPlusPlusPredictor}
  REACT++ + SCR: {MODEL.ROI_RELATION_HEAD: {PREDICTOR: REACTPlusPlusPredictor, LOSS.NAME: scr}}
  REACT++ + its loss: {CURVES: [mixture], MODEL.ROI_RELATION_HEAD: {PREDICTOR: REACTPlusPlusPredictor, LOSS.NAME: react}}
  Neighbours: {MODEL.ROI_RELATION_HEAD.PREDICTOR: NeighboursPredictor}
  Neighbours + SCR: {MODEL.ROI_RELATION_HEAD: {PREDICTOR: NeighboursPredictor, LOSS.NAME: scr}}
  Best: {CONFIG: configs/boxes_only_best.yaml, SEEDS: [0, 1, 2], CURVES: [image_mixture]}
