"""The ready model's speed, start-up and memory through the command line, and training from the cache.

python -m benchmarks.photos datasets/vrd_photos [speed] [start] [memory] [cache]
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

import torch
from tabulate import tabulate

from benchmarks import measure
from maskrcnn_benchmark.assembly.data import build_training_batches, prepare_training_split
from maskrcnn_benchmark.assembly.loader import new_model
from maskrcnn_benchmark.common.devices import Runtime
from maskrcnn_benchmark.config.hub_models import with_revisions
from maskrcnn_benchmark.config.loading import load_config
from maskrcnn_benchmark.config.settings import training_settings
from maskrcnn_benchmark.data.readers.json_format import read_json_split
from maskrcnn_benchmark.data.statistics import count_statistics
from maskrcnn_benchmark.engine.optimisation import Optimiser
from maskrcnn_benchmark.structures.annotations import Split

_SGB_UNITS = 12.3  # Scene-Graph-Benchmark's SGDet, in plain passes of ResNeXt-101
_WITHOUT_VNNI = {"ATEN_CPU_CAPABILITY": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}
_NO_PICTURES = ["--no-pictures"]
_FLOAT32 = [*_NO_PICTURES, "MODEL.HUB_DETECTOR.PRECISION", "float32"]
# The title, the environment, the arguments, and how many photographs a round has.
_VARIANTS = (
    ("As shipped", {}, _NO_PICTURES, 60),
    ("With pictures", {}, [], 30),
    ("PRECISION float32", {}, _FLOAT32, 12),
    ("AVX2 without VNNI", _WITHOUT_VNNI, _NO_PICTURES, 24),
)
_ROUNDS = 5
_CACHED_PHOTOGRAPHS = 24


def speed(data: Path) -> str:
    """What each further photograph adds to the command. A shared machine drifts, so every round times the unit."""
    files = _photographs(data)
    _predict(files[:1], _NO_PICTURES)  # downloads and prepares the detector
    rows = []
    for title, environment, arguments, count in _VARIANTS:
        rounds = []
        for number in range(_ROUNDS):
            some = [files[(number * count + place) % len(files)] for place in range(count + 1)]
            (one, _), (many, _) = (_predict(each, arguments, environment) for each in (some[:1], some))
            seconds, unit = (many - one) / count, _unit_seconds(environment)
            rounds.append((seconds, unit, _SGB_UNITS * unit / seconds))
        rows.append((title, *map(statistics.median, zip(*rounds, strict=True))))
    return "\n" + tabulate(rows, ["", "s", "Unit, s", "Times SGB's speed"], floatfmt=("", ".3f", ".2f", ".0f"))


def start(data: Path) -> str:
    """One photograph with its picture, from the start of the process to its end."""
    files = _photographs(data)
    _predict(files[:1], [])
    rounds = [(*_predict([file], []), _run(["-c", "import torch"])[0]) for file in files[1:8]]
    seconds, gigabytes, of_torch = map(statistics.median, zip(*rounds, strict=True))
    return (
        f"{seconds:.2f} s and {gigabytes:.2f} GB; {seconds / of_torch:.2f} times the {of_torch:.2f} s of import torch"
    )


def memory(data: Path) -> str:
    """The detector sees small images here, so that this takes minutes. All else is as shipped."""
    arguments = [*_NO_PICTURES, "MODEL.HUB_DETECTOR.IMAGE_SIZE", "256"]
    files = _photographs(data)
    _predict(files[:1], arguments)
    peaks = {count: _predict([files[n % len(files)] for n in range(count)], arguments)[1] for count in (500, 10_000)}
    return ", ".join(f"{gigabytes:.2f} GB for {count:,} photographs" for count, gigabytes in peaks.items())


def _photographs(data: Path) -> list[Path]:
    return [Path(record.file) for record in read_json_split(data / "test.json")]


def _predict(files: list[Path], arguments: list[str], environment: Mapping[str, str] = {}) -> tuple[float, float]:
    """As `_run`, for `sgg predict` on copies of the files. Each copy has its own content, so that none is skipped."""
    with tempfile.TemporaryDirectory() as folder:
        photos = Path(folder, "photos")
        photos.mkdir()
        for number, file in enumerate(files):
            with open(shutil.copyfile(file, photos / f"{number}.jpg"), "ab") as copy:
                copy.write(str(number).encode())
        command = ["-m", "maskrcnn_benchmark", "predict", "--input", str(photos), "--output", f"{folder}/graphs"]
        return _run([*command, *arguments, "MODEL.DEVICE", "cpu"], environment)


def _run(arguments: list[str], environment: Mapping[str, str] = {}) -> tuple[float, float]:
    """The seconds and the peak gigabytes of a Python process. Linux only."""
    began = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, *arguments],
        env={**os.environ, **environment},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
    )
    assert process.stderr is not None
    printed = process.stderr.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(printed.decode())
    return time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e9


def _unit_seconds(environment: Mapping[str, str]) -> float:
    script = "from benchmarks import measure; print(measure.unit_seconds(repeats=2))"
    return float(subprocess.check_output([sys.executable, "-c", script], env={**os.environ, **environment}))


def cache(data: Path) -> str:
    """Whole training steps of photos.yaml, with the loading of their batches."""
    whole = read_json_split(data / "train.json")
    split = Split.of("train", whole.vocabulary, [whole[image] for image in range(_CACHED_PHOTOGRAPHS)])
    features = [
        "MODEL.HUB_DETECTOR.TOKENS",
        "True",
        "MODEL.BACKBONE.CONV_BODY",
        "timm/vit_small_patch14_dinov2.lvd142m",
    ]
    lines = []
    for name, overrides in (
        ("as shipped", []),
        ("with tokens and DINOv2", [*features, "MODEL.BACKBONE.IMAGE_SIZE", "336"]),
    ):
        with tempfile.TemporaryDirectory() as folder:
            uncached = _training_rate(split, [*overrides, "MODEL.FEATURE_CACHE.LIMIT_GB", "0"], steps=1, warm_ups=1)
            warm = _training_rate(split, [*overrides, "MODEL.FEATURE_CACHE.DIR", folder], steps=40, warm_ups=2)
            size = sum(file.stat().st_size for file in Path(folder).iterdir()) / len(split)
        lines.append(
            f"{name}: {uncached:.2f} images/s, and {warm:.0f} from the cache, {warm / uncached:.0f} times as many; "
            f"{size / 1000:.0f} kB an image"
        )
    return "\n" + "\n".join(lines)


def _training_rate(split: Split, overrides: list[str], steps: int, warm_ups: int) -> float:
    cfg = with_revisions(load_config("configs/photos.yaml", overrides), None)
    runtime, stats = Runtime(torch.device("cpu")), count_statistics(split)
    model = new_model(cfg, stats, runtime)
    model.start_training(stats)
    optimiser = Optimiser(training_settings(cfg).optimiser, model.train())
    batches = build_training_batches(cfg, prepare_training_split(cfg, split, split.vocabulary), stats)
    numbers = iter(range(steps + warm_ups))

    def step() -> None:
        losses = model.losses(batches.build(next(numbers)))
        optimiser.backward(sum(losses.values()))
        optimiser.step(1.0)

    return cfg.SOLVER.IMS_PER_BATCH / measure.seconds(step, steps, warm_ups)


SCENARIOS = {"speed": speed, "start": start, "memory": memory, "cache": cache}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of vrd_photos")
    parser.add_argument("scenarios", nargs="*", help=f"of {', '.join(SCENARIOS)}; all by default")
    arguments = parser.parse_args()
    if unknown := set(arguments.scenarios) - SCENARIOS.keys():
        parser.error(f"no scenario {unknown.pop()}")
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads")
    for name in arguments.scenarios or SCENARIOS:
        print(f"{name}: {SCENARIOS[name](arguments.data)}", flush=True)


if __name__ == "__main__":
    main()
