# The shapes of `sgg demo` without their pixels: the quickest way to try a head, a loss or a scorer.
_BASE_: relations.yaml
OUTPUT_DIR: checkpoints/demo/boxes
MODEL:
  BACKBONE:
    CONV_BODY: none
