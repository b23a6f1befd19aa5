"""The shortlist's ranking on a trained model's real output."""

import numpy as np
import pytest

from maskrcnn_benchmark.data.readers.json_format import read_json_split
from maskrcnn_benchmark.data.statistics import count_statistics
from maskrcnn_benchmark.modeling.relation.pairs import promise


@pytest.mark.parametrize("image", "01")
def test_1024_of_6320_pairs_hold_nearly_all_of_the_best_100(real_data, image):
    output = np.load(real_data / "samples/sgb/sgdet_two_images.npz")
    fields = ("boxes", "labels", "scores", "pairs", "predicate_scores")
    boxes, labels, scores, pairs, predicate_scores = (output[f"{image}.{name}"] for name in fields)
    frequency = count_statistics(read_json_split(real_data / "vg150_boxes/train.json")).frequency_logits()
    related_share = (1 - frequency.softmax(2)[..., 0]).numpy()[np.ix_(labels, labels)]
    best = np.argsort(-scores[pairs].prod(1) * predicate_scores[:, 1:].max(1))[:100]
    shortlist = np.argsort(-promise(boxes, scores, related_share, pairs))[:1024]
    assert np.isin(best, shortlist).sum() >= 99
