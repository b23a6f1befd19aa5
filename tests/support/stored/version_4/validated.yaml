# No validation gains 1, so those at steps 2 and 4 count as failures, and the second one lowers the rate.
_BASE_: base.yaml
SOLVER:
  MAX_ITER: 5
  TO_VAL: true
  VAL_PERIOD: 2
  SCHEDULE: {TYPE: WarmupReduceLROnPlateau, THRESHOLD: 1, COOLDOWN: 0}
