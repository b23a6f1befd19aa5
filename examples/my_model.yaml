# Put this file in the folder where you ran `sgg demo`, with my_model.py, and run:
#   sgg train --config-file my_model.yaml --task sgcls CROPS.WIDTH 128
_BASE_: configs/demo/relations.yaml
PLUGINS: [my_model.py]
OUTPUT_DIR: checkpoints/my_model
MODEL: {NAME: crops}
