"""Check the reference cases and the CUDA tests on this GPU, then print its throughput in bfloat16.

python -m benchmarks.gpu
"""

import argparse
import subprocess
import sys
from pathlib import Path

import torch

from benchmarks import measure
from benchmarks.workloads import SGDET, workload


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("checkpoints/benchmarks"), help="takes 1.4 GB of weights")
    parser.add_argument("--skip-tests", action="store_true")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("No GPU is visible; python -m benchmarks.cpu needs none.")
    tests = [sys.executable, "-m", "pytest", "-q", "-m", "cuda"]
    if not arguments.skip_tests and subprocess.run(tests, cwd=Path(__file__).parents[1]).returncode:
        sys.exit("The CUDA tests fail, so timings would mean nothing.")

    arguments.folder.mkdir(parents=True, exist_ok=True)
    print(f"torch {torch.__version__} on {torch.cuda.get_device_name()}")
    for compiled in (False, True):
        settings = ["MODEL.DEVICE", "cuda", "DTYPE", "bfloat16", "MODEL.BACKBONE.COMPILE", str(compiled)]
        with workload(arguments.folder, "motif", 12, settings) as loaded:
            training = 12 / measure.seconds(loaded.training_step(), 20, 5)
        with workload(arguments.folder, "motif", 8, [*settings, *SGDET]) as loaded:
            inference = 8 / measure.seconds(loaded.inference(), 20, 5)
        print(f"MODEL.BACKBONE.COMPILE {compiled}")
        print(f"  MOTIFS PredCls training, batch 12: {training:.0f} images/s")
        print(f"  MOTIFS SGDet inference, batch 8: {inference:.0f} images/s", flush=True)
    print(f"Peak memory: {torch.cuda.max_memory_allocated() / 2**30:.1f} GiB")


if __name__ == "__main__":
    main()
