"""Past a limit comes a quick refusal. Below it, time and memory grow with the job and no faster."""

import gc
import os
import re
import struct
import subprocess
import sys
import time
import tracemalloc
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import NO_PIXELS, TASKS, launch, read, refusal, sgg, tiny, write

from maskrcnn_benchmark.common.devices import Runtime
from maskrcnn_benchmark.data.loader import PreparedSplit, TrainingBatches, Views
from maskrcnn_benchmark.data.mirroring import Flip
from maskrcnn_benchmark.data.readers.json_format import read_json_split
from maskrcnn_benchmark.data.statistics import count_statistics
from maskrcnn_benchmark.data.transforms import Resize
from maskrcnn_benchmark.debias.samplers.base import Sampler
from maskrcnn_benchmark.evaluation.formats.h5_predictions import prediction_writer
from maskrcnn_benchmark.structures.annotations import Task
from maskrcnn_benchmark.structures.prediction import Prediction

# Runs each command of a JSON list with 1 GB and 20 seconds of CPU beyond what starting takes.
CAPPED = """
import json, resource, sys, time
import maskrcnn_benchmark.workflows.train, maskrcnn_benchmark.workflows.predict
from maskrcnn_benchmark.cli.main import main
mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (mapped + 2**30,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + 20,) * 2)
print([main([str(word) for word in command]) for command in json.load(open(sys.argv[1]))])
"""


def data_set(path, images=1, boxes=2, classes=3, predicates=3, **fields):
    image = {"width": 2000, "height": 99, "boxes": [[n % 1900, 0, n % 1900 + 50, 50] for n in range(boxes)]}
    image |= {"labels": [n % classes + 1 for n in range(boxes)], "relations": [[0, 1, 1]]} | fields
    names = [[f"name {n}" for n in range(count)] for count in (classes, predicates)]
    records = [image | {"id": f"{path.stem} {n}"} for n in range(images)]
    return write(path, {"object_classes": names[0], "predicate_classes": names[1], "images": records})


def empty_png(path, side):
    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes(99))) + chunk(b"IEND", b""))
    return path


def test_refusals_under_a_cap_on_memory_and_time(shapes, tmp_path):
    def training_on(path):
        return ["train", "--skip-test", *tiny(shapes, tmp_path / path.stem, *NO_PIXELS, "DATASETS.TRAIN", path)]

    def predicting(path):
        return ["predict", "--weights", tmp_path / "model", "--input", path, "--output", tmp_path / "out"]

    sgg("train", "--skip-test", *tiny(shapes, tmp_path / "model", *TASKS["sgdet"], "SOLVER.MAX_ITER", 0))
    (tmp_path / "deep.json").write_text("[" * 100_000)
    cases = [
        (training_on(data_set(tmp_path / "boxes.json", boxes=200_000)), "has 200,000 boxes; the limit is 1,000"),
        (training_on(data_set(tmp_path / "wide.json", width=10**7)), "the limits are 1 to 150,000,000 pixels"),
        (training_on(data_set(tmp_path / "freq.json", classes=50_000, predicates=500)), "the limit is 1,500,000,000"),
        (training_on(tmp_path / "deep.json"), "deep.json: not valid JSON"),
        (predicting(empty_png(tmp_path / "large.png", 13_000)), "13000x13000; the limit is 150,000,000"),
        (predicting(empty_png(tmp_path / "huge.png", 900_000)), "too large; the limit is 150,000,000"),
    ]
    commands = write(tmp_path / "commands.json", [list(map(str, command)) for command, _ in cases])
    result = launch("-c", CAPPED, commands)
    assert result.stdout.splitlines()[-1] == str([1] * len(cases))
    messages = re.findall(r"sgg: error: .*", result.stderr)
    assert [cause for (_, cause), message in zip(cases, messages, strict=True) if cause not in message] == []


def test_open_images_classes_and_the_most_boxes_are_within_the_limits(shapes, tmp_path):
    train = data_set(tmp_path / "train.json", boxes=1000, classes=601, predicates=30)
    settings = [*NO_PIXELS, "DATASETS.TRAIN", train, "RH.TRAIN_FREQUENCY_BIAS", False, "SOLVER.IMS_PER_BATCH", 1]
    assert "step 1/1" in sgg("train", "--skip-test", *tiny(shapes, tmp_path / "run", *settings, "SOLVER.MAX_ITER", 1))


@pytest.mark.parametrize("head", ["MotifPredictor", "SquatPredictor"])
def test_the_most_boxes_are_scored_in_parts_or_refused_at_once(shapes, tmp_path, head):
    run = tiny(shapes, tmp_path / "run", *NO_PIXELS, "RH.PREDICTOR", head, "SOLVER.MAX_ITER", 0)
    sgg("train", "--skip-test", *run)
    names = {key: read(shapes / "shapes/test.json")[key] for key in ("object_classes", "predicate_classes")}
    crowd = write(tmp_path / "crowd.json", read(data_set(tmp_path / "crowd.json", boxes=300)) | names)
    if head == "MotifPredictor":
        assert "R " in sgg("test", *run, "DATASETS.TEST", crowd)
    else:
        assert "89,700 pairs of boxes" in refusal("test", *run, "DATASETS.TEST", crowd)
        sgg("test", *run, "DATASETS.TEST", crowd, "RH.MAX_PROPOSAL_PAIR", 1000)


def store_predictions(path, split, pairs=100):
    rng = np.random.default_rng(0)
    with prediction_writer(path, split.vocabulary, Task.PREDCLS) as keep:
        for record in split:
            chosen = np.argwhere(~np.eye(len(record.boxes), dtype=bool))[:pairs]
            scores = rng.random((len(chosen), split.vocabulary.num_predicates), np.float32)
            keep(
                record.id, Prediction(record.boxes, record.labels, np.ones(len(record.boxes)), chosen, scores).ranked()
            )
    return path


def seconds_for(path):
    """Of CPU time: loading, statistics and scoring."""
    marks = [time.process_time()]
    split = read_json_split(path)
    marks.append(time.process_time())
    count_statistics(split)
    marks.append(time.process_time())
    predictions = store_predictions(path.with_suffix(".h5"), split)
    marks.append(time.process_time())
    sgg("score", "--ground-truth", path, "--predictions", predictions, "--task", "predcls")
    return np.diff([*marks, time.process_time()])[[0, 1, 3]]


@pytest.fixture
def earlier_objects_frozen():
    """A garbage collection over all that earlier tests have left would cost more than what is measured."""
    gc.freeze()
    yield
    gc.unfreeze()


def test_ten_times_the_images_take_about_ten_times_as_long(tmp_path, earlier_objects_frozen):
    small, large = (seconds_for(data_set(tmp_path / f"{count}.json", count, boxes=8)) for count in (500, 5000))
    assert (large < 30 * small).all()  # a quadratic step would give 100


@pytest.mark.slow
def test_ten_times_visual_genomes_boxes(real_data, tmp_path):
    content = read(real_data / "vg150_boxes/train.json")
    copies = [image | {"id": f"{image['id']} {n}"} for n in range(10) for image in content["images"]]
    small = seconds_for(write(tmp_path / "small.json", content))
    large = seconds_for(write(tmp_path / "large.json", content | {"images": copies}))
    print(small, large)
    assert (large < 15 * small).all()


def test_scoring_does_not_hold_the_pairs_scores(tmp_path):
    peaks = []
    for count in (600, 1200):
        path = data_set(tmp_path / f"{count}.json", count, boxes=11, predicates=100)
        predictions = store_predictions(path.with_suffix(".h5"), read_json_split(path))
        tracemalloc.start()
        sgg("score", "--ground-truth", path, "--predictions", predictions, "--task", "predcls")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 0.2 * (600 * 100 * 101 * 4)


def growth_of_a_loader_worker(file):
    """What it gains over 360 batches, as a share of the annotations' size."""

    def own_bytes(process):
        return 1024 * int(re.search(r"Private_Dirty:\s+(\d+)", Path(f"/proc/{process}/smaps_rollup").read_text())[1])

    def children():
        return set(Path(f"/proc/self/task/{os.getpid()}/children").read_text().split())

    split = read_json_split(Path(file))
    source = PreparedSplit(split, Resize((600,), 1000, False))
    others = children()
    views = Views(Flip(split.vocabulary, 0.5, {}), 1, False, "random", None)
    batches = TrainingBatches(source, np.arange(4000), Sampler(None, None), 10, 0, views).load(
        range(410), Runtime(torch.device("cpu"), workers=1)
    )
    early, late = (own_bytes(*children() - others) for step, _ in enumerate(batches) if step in (40, 400))
    return (late - early) / (split.boxes.rows.nbytes + split.labels.rows.nbytes)


def test_a_loader_worker_does_not_grow_a_copy_of_the_annotations(tmp_path):
    # In a new process: a worker forked from this one would also copy pages that earlier tests have left.
    code = f"import sys, {__name__} as tests; print(tests.growth_of_a_loader_worker(sys.argv[1]))"
    command = [sys.executable, "-c", code, data_set(tmp_path / "set.json", 4000, boxes=120)]
    growth = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)})
    assert float(growth) < 0.3
