_BASE_: base.yaml
OUTPUT_DIR: from_bpl_sa
MODEL:
  WEIGHT: bpl_sa/model_final.pth
