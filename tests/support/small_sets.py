"""Data sets of a few images, for the tests of the readers."""

import shutil
from pathlib import Path

from helpers import NO_PIXELS, tiny, write
from PIL import Image

from maskrcnn_benchmark.cli.main import main

LISTS = {"object_classes": ["mug", "desk"], "predicate_classes": ["on"]}


def enter_case(name, tmp_path, monkeypatch):
    """Work in a copy of a folder of tests/cases."""
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / "cases" / name, tmp_path / name))


def scene(number, **fields):
    """A mug on a desk. Each number has its own boxes."""
    boxes = [[10 + number % 50, 10, 40 + number % 50, 40], [5, 30 + number // 50, 100, 80]]
    return {
        "id": number,
        "width": 128,
        "height": 96,
        "boxes": boxes,
        "labels": [1, 2],
        "relations": [[0, 1, 1]],
    } | fields


def named_scene(number, subject, predicate, object_):
    return scene(number, labels=[subject, object_], relations=[[0, 1, predicate]])


def data_set(path, images, lists=LISTS, **fields):
    return write(path, lists | fields | {"images": list(images)})


def with_files(folder, images):
    for image in images:
        image["file"] = f"{image['id']}.jpg"
        Image.effect_noise((128, 96), 60).save(folder / image["file"])
    return images


def run_on(folder, *overrides, pixels=False):
    """The arguments of a run on the folder's train.json and test.json."""
    splits = ["DATASETS.TRAIN", folder / "train.json", "DATASETS.VAL", "[]", "DATASETS.TEST", folder / "test.json"]
    return tiny(folder, folder / "run", *splits, *([] if pixels else NO_PIXELS), *overrides)


def predict(folder, given, *more):
    return ["predict", "--weights", folder / "run", "--input", given, "--output", folder / "out", *more]


def failed_check(capsys, *arguments):
    """All that a failing check-data prints, and its problems."""
    assert main(["check-data", *map(str, arguments)]) == 1
    printed = capsys.readouterr().out
    return printed, [line for line in printed.splitlines() if line.startswith("problem: ")]
