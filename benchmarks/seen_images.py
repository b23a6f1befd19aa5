"""The time that a run of Visual Genome's size spends on knowing its images.

python -m benchmarks.seen_images FOLDER
"""

import sys
import time
from pathlib import Path

import numpy as np

from maskrcnn_benchmark.runs.seen import Images, Seen
from maskrcnn_benchmark.structures.annotations import ImageRecord, Split
from maskrcnn_benchmark.structures.vg150 import VG150

_IMAGES = {"train": 57_723, "val": 5000, "test": 26_446}


def made_up_split(folder: Path, name: str, rng: np.random.Generator) -> Split:
    """Its files are tiny, so the first pass, which reads them all, is much quicker than on photographs."""
    records = []
    for number in range(_IMAGES[name]):
        file = folder / f"{name}{number}.jpg"
        file.write_bytes(rng.bytes(100))
        annotations = 500 * rng.random((12, 4), np.float32), rng.integers(1, 151, 12), rng.integers(1, 12, (7, 3))
        records.append(ImageRecord(f"{name}{number}", 800, 600, *annotations, str(file)))
    return Split.of(name, VG150, records)


def seconds_of_a_run(train: Split, val: Split, test: Split) -> float:
    """All that `sgg train` asks about images."""
    start = time.perf_counter()
    training, held_out = Images(train), [Images(val), Images(test)]
    seen = Seen(training.marks, held_out[0].marks) | Seen()
    for images in held_out:
        images.shared_with(training), images.among(seen.training), images.among(seen.validation)
    return time.perf_counter() - start


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True)
    rng = np.random.default_rng(0)
    splits = [made_up_split(folder, name, rng) for name in _IMAGES]
    time.sleep(3)  # the digests of newer files are not kept
    print(f"First run: {seconds_of_a_run(*splits):.2f} s")
    print(f"With the digests kept: {min(seconds_of_a_run(*splits) for _ in range(3)):.2f} s")


if __name__ == "__main__":
    main()
