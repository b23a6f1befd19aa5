"""`sgg test` for the detector alone, under Scene-Graph-Benchmark's name."""

import sys

from maskrcnn_benchmark.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["test", *sys.argv[1:], "MODEL.RELATION_ON", "False"]))
