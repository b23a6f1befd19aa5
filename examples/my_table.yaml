# Put this file in the folder where you ran `sgg demo`, with my_loss.py, and run:
#   sgg sweep my_table.yaml
CONFIG: configs/demo/boxes.yaml  # comes with the package
OUTPUT_DIR: checkpoints/my_table
METRICS: [R@20, mR@20]
ROWS:
  Plain: {}
  SCR: {LOSS.NAME: scr}
  Mine: {PLUGINS: [my_loss.py], LOSS.NAME: prior_shifted, PRIOR_SHIFTED.TAU: 0.5}
