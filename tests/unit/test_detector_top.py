"""The loss and the NMS of a Hub detector's top, on cases worked by hand."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from maskrcnn_benchmark.modeling.perception.per_object.selection import detected_rows
from maskrcnn_benchmark.modeling.perception.per_object.top_loss import detection_losses
from maskrcnn_benchmark.modeling.perception.per_object.trunk import Candidates
from maskrcnn_benchmark.modeling.perception.spec import HubDetectorSpec


def candidates_of(boxes, scores):
    """`boxes` are in hundredths of the image."""
    return Candidates(torch.tensor(boxes) / 100, torch.tensor(scores).logit(), torch.zeros(len(boxes), 0))


def losses_of(candidates, *images):
    """Each image is 100 pixels wide and high, has these candidates, and is given as its true boxes and labels."""
    samples = [SimpleNamespace(boxes=np.reshape(boxes, (-1, 4)), labels=np.array(labels)) for boxes, labels in images]
    batch = SimpleNamespace(samples=samples, sizes=np.full((len(images), 2), 100, np.float32))
    losses = detection_losses(Candidates.stacked([candidates] * len(images)), batch)
    return {name.removeprefix("detector_"): loss.item() for name, loss in losses.items()}


def test_the_loss():
    """The true box has 40 x 10 pixels, and the candidates' IoUs with it are 0.6, 0.5 and 0."""
    candidates = candidates_of(
        [[0, 0, 24, 10], [20, 0, 40, 10], [50, 50, 90, 90]], [[0.5, 0.25], [0.2, 0.5], [0.1, 0.9]]
    )
    truth = ([0, 0, 39, 9], [2])
    merits = np.array([0.6**3 * 0.25**0.5, 0.5**3 * 0.5**0.5])  # the first is the best
    shares = merits / merits.sum()
    positive = 0.75 * math.log(0.25) + 0.25 * math.log(0.75)  # an IoU of 0.6 is 3/4 of the way from 0.3 to 0.7
    negatives = math.log(0.5 * 0.8 * 0.5 * 0.9 * 0.1)
    expected = {
        "scores": -positive - negatives,
        "classes": -shares @ np.log([(1 / 3) / (1 + 1 / 3), 1 / (1 / 4 + 1)]),  # shares of the odds
        "boxes": shares @ [0.4, 0.5],  # both lie inside the true box, so their generalised IoU is their IoU
    }
    assert losses_of(candidates, truth) == pytest.approx(expected, rel=1e-5)

    expected["scores"] -= negatives + math.log(0.75)  # an empty image has only negatives, and counts as one object
    halved = {name: total / 2 for name, total in expected.items()}
    assert losses_of(candidates, truth, ([], [])) == pytest.approx(halved, rel=1e-5)


def test_the_box_loss_counts_the_empty_corners():
    """They share 81 of 119 pixels, in an enclosing box of 121."""
    losses = losses_of(candidates_of([[1, 1, 11, 11]], [[0.5]]), ([0, 0, 9, 9], [1]))
    assert losses["boxes"] == pytest.approx(1 - 81 / 119 + 2 / 121, rel=1e-5)


@pytest.mark.parametrize(("top_widths", "expected"), [((16, 16), [2, 3]), (None, [2, 3, 1])])
def test_with_a_top_even_a_suppressed_box_suppresses(top_widths, expected):
    """Rows 2, 0 and 1 are a chain with IoUs of 0.6, whose ends have 1/3. Row 3 has another class, and 4 a low score."""
    boxes = [[10, 0, 50, 10], [20, 0, 60, 10], [0, 0, 40, 10], [0, 0, 40, 10], [70, 70, 90, 90]]
    scores = [[0.8, 0.1], [0.6, 0.1], [0.9, 0.1], [0.1, 0.7], [0.15, 0.1]]
    spec = HubDetectorSpec("", (), (), 0, 0.2, 0.5, 10, False, top_widths=top_widths)
    assert detected_rows(candidates_of(boxes, scores), spec).tolist() == expected
