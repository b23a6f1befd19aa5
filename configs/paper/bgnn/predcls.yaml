# BGNN as published, with bi-level resampling.
# PySGG trains the dropped relations as background in PredCls and SGCls. Here they are ignored.
# The two rates are those of PySGG's config. Its PredCls script has a repeat factor of 0.13 and a drop rate of 1.6.
_BASE_: ../bgnn_plain/predcls.yaml
OUTPUT_DIR: checkpoints/paper/bgnn/predcls
MODEL:
  ROI_RELATION_HEAD:
    SAMPLER:
      NAME: bilevel
      BILEVEL:
        REPEAT_FACTOR: 0.1
        INSTANCE_DROP_RATE: 0.9
