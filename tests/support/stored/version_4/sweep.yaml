CONFIG: validated.yaml
OUTPUT_DIR: sweep
SEEDS: [0, 1]
ROWS:
  MOTIFS: {CURVES: [mixture]}
