"""Sizes past which input is refused. Each is well above what public data sets need."""

MAX_BOXES_PER_IMAGE = 1_000
MAX_PAIR_VALUES = 1 << 28  # an image's pairs times their width, where all are needed at once: 256 boxes at 4,096
MAX_IMAGE_PIXELS = 150_000_000
MAX_FREQUENCY_ENTRIES = 1_500_000_000  # GQA's 1,704 x 1,704 x 311 is 0.9 billion
MAX_NAMES = 5_000  # the classes, or the predicates, that a model is given in place of its own
