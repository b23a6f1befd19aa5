import sys

from maskrcnn_benchmark.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
