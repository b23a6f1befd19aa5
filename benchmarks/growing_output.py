"""What 10,000 finished photographs add to predicting 5 new ones into their folder. The target is under 5 s.

python -m benchmarks.growing_output PHOTOGRAPH FOLDER

The finished ones are copies of the photograph, with copies of its graph and its picture from the ready model.
It needs 3 GB in FOLDER.
"""

import os
import shutil
import sys
import time
from pathlib import Path

from maskrcnn_benchmark.cli.main import main as sgg
from maskrcnn_benchmark.common.digests import data_digest, file_digest
from maskrcnn_benchmark.common.files import read_json, write_json

_FINISHED, _NEW, _ROUNDS = 10_000, 5, 3
# The model's own time is subtracted, so it may be quick. Every graph still has 50 objects and 100 pairs.
_SMALL = ["MODEL.HUB_DETECTOR.IMAGE_SIZE", "256", "MODEL.ROI_HEADS.SCORE_THRESH", "0"]


def seconds_to_predict(photos: Path, output: Path) -> tuple[float, float]:
    """By the clock, and of the processor."""
    start = time.perf_counter(), time.process_time()
    assert sgg(["predict", "--input", str(photos), "--output", str(output), *_SMALL]) == 0
    return time.perf_counter() - start[0], time.process_time() - start[1]


def fill(photos: Path, output: Path) -> None:
    """Multiply the one photograph of a folder, and its finished work in the output's store."""
    store, [photograph], [picture] = output / ".sgg-predictions-store", photos.iterdir(), output.glob("pictures/*")
    index, digest = read_json(store / "index.json"), file_digest(photograph)
    [first] = index["entries"]
    for number in range(1, _FINISHED):
        name = f"{number}.jpg"
        key = data_digest([name, digest])
        os.link(photograph, photos / name)
        shutil.copyfile(store / f"{first['key']}.done", store / f"{key}.done")
        os.link(picture, store / f"new/{key}.jpg")
        index["entries"].append(first | {"name": name, "id": name, "key": key, "stem": str(number)})
    write_json(store / "index.json", index)
    time.sleep(3)  # the digests of newer files are not kept
    seconds_to_predict(photos, output)


def main() -> None:
    photograph, folder = Path(sys.argv[1]), Path(sys.argv[2])
    photos, output = folder / "photos", folder / "graphs"
    photos.mkdir(parents=True)
    shutil.copyfile(photograph, photos / "0.jpg")
    seconds_to_predict(photos, output)
    fill(photos, output)
    print(f"predictions.json has {(output / 'predictions.json').stat().st_size / 1e6:.0f} MB")
    for round_ in range(_ROUNDS):
        few = folder / f"few{round_}"
        few.mkdir()
        for number in range(_NEW):
            for place in (few, photos):
                shutil.copyfile(photograph, place / f"new{round_}_{number}.jpg")
        alone, added = seconds_to_predict(few, few / "graphs"), seconds_to_predict(photos, output)
        print(f"Alone {alone[0]:.1f} s; {added[0] - alone[0]:.1f} s more, or {added[1] - alone[1]:.1f} s of processor")


if __name__ == "__main__":
    main()
