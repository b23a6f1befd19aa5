"""The views of a training image."""

import numpy as np
import torch

from maskrcnn_benchmark.data.augmentation import augmented, cropped
from maskrcnn_benchmark.data.transforms import training_view
from maskrcnn_benchmark.structures.annotations import ImageRecord
from maskrcnn_benchmark.structures.batch import Sample
from maskrcnn_benchmark.structures.prediction import Detections

BOXES = np.float32([[0, 0, 5, 5], [40, 30, 69, 49], [20, 20, 39, 39]])


def test_boxes_move_with_their_pixels(monkeypatch):
    for name in ("_COLOUR_CHANCE", "_ERASE_CHANCE"):
        monkeypatch.setattr(f"maskrcnn_benchmark.data.augmentation.{name}", 0)
    pixels = torch.zeros(80, 120, 3, dtype=torch.uint8)
    pixels[30:50, 40:70, 0] = 255
    labels, relations = np.array([1, 2, 3]), np.array([[0, 1, 4], [2, 1, 5]])
    sample = Sample("", (120, 80), pixels, BOXES, labels, relations, Detections(BOXES, labels, np.ones(3)))
    counts, lefts = set(), set()
    for seed in range(60):
        view = augmented(sample, np.random.default_rng(seed))
        rows, columns = np.nonzero(view.pixels[..., 0].numpy() > 130)
        [box] = view.boxes[view.labels == 2]
        np.testing.assert_allclose(box, [columns.min(), rows.min(), columns.max(), rows.max()], atol=3)
        np.testing.assert_array_equal(view.detections.boxes, view.boxes)
        triplets = [(view.labels[subject], view.labels[object_], name) for subject, object_, name in view.relations]
        assert triplets == [(1, 2, 4), (3, 2, 5)][3 - len(view.boxes) :]
        counts.add(len(view.boxes))
        lefts.add(round(box[0]))
    assert counts == {2, 3} and len(lefts) > 10  # the box in the corner sometimes leaves


def test_a_crop_keeps_the_short_side_and_its_boxes_on_their_pixels():
    pixels = torch.zeros(80, 120, 3, dtype=torch.uint8)
    pixels[30:50, 40:70, 0] = 255
    sample = Sample("", (120, 80), pixels, BOXES, np.array([1, 2, 3]), np.array([[0, 1, 4], [2, 1, 5]]))
    views = [cropped(sample, 130, np.random.default_rng(seed)) for seed in range(60)]
    assert 20 < sum(view is sample for view in views) < 40
    for view in views:
        assert view.pixels.shape[1::-1] == view.size and min(view.size) == 80
        rows, columns = np.nonzero(view.pixels[..., 0].numpy() > 127)
        [box] = view.boxes[view.labels == 2]
        np.testing.assert_allclose(box, [columns.min(), rows.min(), columns.max(), rows.max()], atol=1)
        assert view.labels[view.relations[:, 1]].tolist() == [2] * (len(view.boxes) - 1)
    assert {len(view.boxes) for view in views} == {1, 2, 3}


def test_the_predicates_that_a_pair_trains_on():
    relations = np.array([[0, 1, 1], [0, 1, 2], [0, 1, 3], [0, 1, 3]])
    record = ImageRecord("", 120, 80, BOXES, np.array([1, 2, 3]), relations)
    counts = np.array([99, 50, 7, 8])
    for rule, expected in (("random", {(1,), (2,), (3,)}), ("rarest", {(2,)}), ("all", {(1, 2, 3)})):
        views = [training_view(record, np.random.default_rng(seed), rule, counts) for seed in range(30)]
        assert {tuple(view.relations[:, 2]) for view in views} == expected
