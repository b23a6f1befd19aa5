# Put this file in the folder where you ran `sgg demo`, with my_head.py and my_loss.py, and run:
#   sgg train --config-file my_method.yaml
_BASE_: configs/demo/boxes.yaml
PLUGINS: [my_head.py, my_loss.py]
OUTPUT_DIR: checkpoints/my_method
MODEL:
  ROI_RELATION_HEAD:
    PREDICTOR: PairMLP
    PAIRMLP: {WIDTH: 128}
    LOSS:
      NAME: prior_shifted
      PRIOR_SHIFTED: {TAU: 0.5}
