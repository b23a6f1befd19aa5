# BGNN as published, with bi-level resampling
_BASE_: ../bgnn_plain/predcls.yaml
OUTPUT_DIR: checkpoints/paper/bgnn/predcls
MODEL:
  ROI_RELATION_HEAD:
    SAMPLER:
      NAME: bilevel
      BILEVEL:
        REPEAT_FACTOR: 0.1
        INSTANCE_DROP_RATE: 0.9
