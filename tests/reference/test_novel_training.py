"""What is left of a training set without its novel names, against OvSGTR's loader."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import NO_PIXELS, REFERENCE, TINY, read

from maskrcnn_benchmark.data.readers.json_format import read_json_split
from maskrcnn_benchmark.data.withholding import withheld
from maskrcnn_benchmark.experiment import Experiment
from maskrcnn_benchmark.structures.annotations import ImageRecord, Ragged, Split
from maskrcnn_benchmark.structures.novel import OVSGTR
from maskrcnn_benchmark.structures.vg150 import VG150

FOLDER = REFERENCE / "open_vocabulary"
EXPECTED = read(FOLDER / "expected_train.json")
BIKE, VEHICLE, MOTORCYCLE, ARM, CAT, DOG = (
    VG150.objects.index(name) + 1 for name in ("bike", "vehicle", "motorcycle", "arm", "cat", "dog")
)


def as_lists(split):
    return [
        {"id": each.id, **{key: getattr(each, key).tolist() for key in ("boxes", "labels", "relations")}}
        for each in split.in_vocabulary(VG150)
    ]


def images(count, boxes, labels, relations, side=1024):
    arrays = np.array(boxes, np.float32), np.array(labels), np.array(relations)
    return Split.of("made up", VG150, [ImageRecord(str(number), side, side, *arrays) for number in range(count)])


@pytest.mark.parametrize("variant", EXPECTED)
def test_the_authors_filter(variant):
    """Their draws were fixed to the first candidate or the last. Without the overlap filter, it is a file's rule."""
    novel = OVSGTR[variant.partition("_")[0]]
    objects = {name: bases[-1:] if "last_choice" in variant else bases[:1] for name, bases in novel.objects.items()}
    novel = replace(novel, objects=objects, is_ovsgtr="no_overlap_filter" not in variant)
    assert as_lists(withheld(read_json_split(FOLDER / "train.json"), novel, seed=0)) == EXPECTED[variant]


@pytest.mark.parametrize("protocol", OVSGTR)
def test_a_run_counts_and_trains_on_that(protocol):
    values = {"DATASETS.TRAIN": [str(FOLDER / "train.json")], "DATASETS.NOVEL": protocol, NO_PIXELS[0]: "none"}
    experiment = Experiment(TINY, values | {"SOLVER.IMS_PER_BATCH": 1})
    names, expected = experiment.stats.vocabulary, EXPECTED[protocol]
    assert (len(names.objects), len(names.predicates)) == (
        105 if "d" in protocol else 150,
        35 if "r" in protocol else 50,
    )

    predicates = [VG150.predicates[row[2] - 1] for image in expected for row in image["relations"]]
    assert experiment.stats.predicate_counts[1:].tolist() == [predicates.count(name) for name in names.predicates]
    boxes = {sample.image_id: len(sample.boxes) for batch in experiment.loader() for sample in batch.samples}
    assert boxes == {image["id"]: len(image["boxes"]) for image in expected}


def test_each_box_draws_its_base_class_from_the_seed():
    split = images(500, [[0, 0, 50, 50], [40, 40, 90, 90]], [BIKE, BIKE], [[0, 1, 1]])
    first, again, other = (withheld(split, OVSGTR["ovd"], seed).in_vocabulary(VG150).labels.rows for seed in (0, 0, 1))
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    assert set(first) == {VEHICLE, MOTORCYCLE}
    assert (first == VEHICLE).mean() == pytest.approx(0.5, abs=0.05)
    assert (first[::2] == first[1::2]).mean() == pytest.approx(0.5, abs=0.07)


def test_boxes_are_merged_under_their_new_labels():
    split = images(1, [[0, 0, 100, 100], [0, 0, 100, 95], [50, 50, 150, 150]], [CAT, DOG, ARM], [[1, 2, 1]])
    [image] = as_lists(withheld(split, OVSGTR["ovd"], seed=0))
    assert (image["boxes"], image["relations"]) == ([[0, 0, 100, 100], [50, 50, 150, 150]], [[0, 1, 1]])


def test_overlap_is_judged_at_a_long_side_of_1024():
    boxes, relations = [[0, 0, 10, 10], [10.75, 0, 20, 10], [10, 0, 20, 9]], [[0, 1, 1], [0, 2, 1]]
    large, small = (images(1, boxes, [1, 2, 3], relations, side) for side in (1024, 512))
    from_h5 = replace(small, stored_boxes=Ragged.of([np.array(boxes)]), frequency_needs_overlap=True)
    kept = [len(withheld(split, OVSGTR["ovr"], seed=0).relations.rows) for split in (large, small, from_h5)]
    assert kept == [2, 1, 2]
