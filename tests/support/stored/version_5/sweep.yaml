CONFIG: photos.yaml
OUTPUT_DIR: sweep
SEEDS: [0]
ROWS:
  Light: {}
