# The paper's Table 5 on vg150_boxes: SCR's lambda and delta, one at a time.
CONFIG: configs/boxes_only.yaml
OUTPUT_DIR: checkpoints/sweeps/ablation_lambda_delta
SET:
  MODEL.ROI_RELATION_HEAD.LOSS.NAME: scr
ROWS:
  lambda 0.03: {MODEL.ROI_RELATION_HEAD.LOSS.SCR.LAMBDA: 0.03}
  lambda 0.06, delta 0.7: {}
  lambda 0.08: {MODEL.ROI_RELATION_HEAD.LOSS.SCR.LAMBDA: 0.08}
  delta 0.6: {MODEL.ROI_RELATION_HEAD.LOSS.SCR.DELTA: 0.6}
  delta 0.8: {MODEL.ROI_RELATION_HEAD.LOSS.SCR.DELTA: 0.8}
