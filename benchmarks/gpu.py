"""Check the reference cases and the CUDA tests on this GPU, then print its throughput.

python -m benchmarks.gpu

It times MOTIFS in PredCls and SGDet training and in SGDet inference, in float16 and bfloat16, on images of one size and
of mixed sizes. It also tries MODEL.BACKBONE.COMPILE, which is off by default until it is shown to pay.
"""

import argparse
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from PIL import Image

from benchmarks import inputs, measure
from benchmarks.workloads import SGDET, workload
from maskrcnn_benchmark import Predictor


@dataclass(frozen=True)
class Scenario:
    """Work for MOTIFS on ResNeXt-101."""

    title: str
    trains: bool
    images: int  # in a batch
    settings: Sequence[str] = ()
    mixed_sizes: bool = False  # images of one size pass through the backbone together, and others do not


SCENARIOS = (
    Scenario("PredCls training", trains=True, images=12),
    Scenario("PredCls training, mixed sizes", trains=True, images=12, mixed_sizes=True),
    Scenario("SGDet training", trains=True, images=12, settings=SGDET),
    Scenario("SGDet inference", trains=False, images=8, settings=SGDET),
    Scenario("SGDet inference, mixed sizes", trains=False, images=8, settings=SGDET, mixed_sizes=True),
)
VARIANTS = {
    "float16": ["DTYPE", "float16"],
    "bfloat16": ["DTYPE", "bfloat16"],
    "bfloat16, compiled": ["DTYPE", "bfloat16", "MODEL.BACKBONE.COMPILE", "True"],
}


def images_per_second(folder: Path, scenario: Scenario, variant: Sequence[str], is_small: bool) -> float:
    images = 2 if is_small else scenario.images
    settings = ["MODEL.DEVICE", "cuda", *variant, *scenario.settings]
    with workload(folder, "motif", images, settings, scenario.mixed_sizes, is_small) as loaded:
        work = loaded.training_step() if scenario.trains else loaded.inference()
        return images / measure.seconds(work, *_repeats_and_warm_ups(is_small))


def ready_model_seconds(precision: str, is_small: bool) -> float:
    """From a decoded photograph to its named graph, in batches."""
    count = 2 if is_small else 32
    overrides: dict[str, object] = {"MODEL.DEVICE": "cuda", "PRECISION": precision, "TEST.IMS_PER_BATCH": count}
    if is_small:
        overrides["MODEL.HUB_DETECTOR.IMAGE_SIZE"] = 64
    predictor = Predictor(overrides=overrides)
    photographs = [Image.fromarray(inputs.drawing())] * count
    return measure.seconds(lambda: predictor(photographs), *_repeats_and_warm_ups(is_small)) / count


def _repeats_and_warm_ups(is_small: bool) -> tuple[int, int]:
    return (1, 0) if is_small else (20, 5)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("checkpoints/benchmarks"), help="takes 1.4 GB of weights")
    parser.add_argument("--skip-tests", action="store_true")
    parser.add_argument("--skip-ready-model", action="store_true", help="which downloads its detector")
    parser.add_argument("--small", action="store_true", help="only try the benchmark, on a narrow random model")
    arguments = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("No GPU is visible; python -m benchmarks.cpu needs none.")
    tests = [sys.executable, "-m", "pytest", "-q", "-m", "cuda"]
    runs_tests = not (arguments.skip_tests or arguments.small)
    if runs_tests and subprocess.run(tests, cwd=Path(__file__).parents[1]).returncode:
        sys.exit("The CUDA tests fail, so timings would mean nothing.")

    arguments.folder.mkdir(parents=True, exist_ok=True)
    if not arguments.small:
        print(f"torch {torch.__version__} on {torch.cuda.get_device_name()}")
    for name, variant in VARIANTS.items():
        if arguments.small and "compiled" in name:
            continue
        for scenario in SCENARIOS:
            rate = images_per_second(arguments.folder, scenario, variant, arguments.small)
            print(f"MOTIFS {scenario.title}, {name}: {rate:.1f} images/s", flush=True)
    if not arguments.skip_ready_model:
        for precision in ("fast", "float32"):
            seconds = ready_model_seconds(precision, arguments.small)
            print(f"The ready model, {precision}: {1000 * seconds:.1f} ms a photograph")
    if not arguments.small:
        print(f"Peak memory: {torch.cuda.max_memory_allocated() / 2**30:.1f} GiB")


if __name__ == "__main__":
    main()
