# The paper's Table 4 on vg150_boxes: what SCR estimates its sample sizes from.
CONFIG: configs/boxes_only.yaml
OUTPUT_DIR: checkpoints/sweeps/ablation_estimate
SET:
  MODEL.ROI_RELATION_HEAD.LOSS.NAME: scr
GRID:
  MODEL.ROI_RELATION_HEAD.LOSS.SCR.ESTIMATE: [freq, emb, freq+emb]
