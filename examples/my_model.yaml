# my_model.yaml
_BASE_: configs/demo/relations.yaml
PLUGINS: [my_model.py]
OUTPUT_DIR: checkpoints/my_model
MODEL: {NAME: crops}
