"""Losses and scorers against values worked by hand, and through a run."""

import math
from dataclasses import replace

import pytest
import torch
from helpers import NO_PIXELS, read, sgg, tiny
from systems import built, with_boxes

from maskrcnn_benchmark.debias.loss import LOSSES
from maskrcnn_benchmark.debias.scorer import SCORERS
from maskrcnn_benchmark.structures.batch import Batch
from maskrcnn_benchmark.structures.errors import InputError
from maskrcnn_benchmark.structures.graph import PairTargets, RelationOutput
from maskrcnn_benchmark.structures.statistics import DatasetStats
from maskrcnn_benchmark.structures.vocabulary import Vocabulary

UNKNOWN = DatasetStats.unknown(Vocabulary(("thing",), ("p", "q")))
LN2, LN4 = math.log(2), math.log(4)


def counted(*counts):
    return replace(UNKNOWN, predicate_counts=torch.tensor(counts), seen_triplets=torch.tensor([1]))


def output_of(*probabilities):
    logits = torch.tensor(probabilities).log()
    return RelationOutput(logits, logits, logits, None, None)


@pytest.mark.parametrize(
    ("name", "counts", "options", "labels", "expected"),
    [
        ("reweight", (99, 1, 3), {}, [1, 2], 0.8664),
        ("reweight", (99, 1, 3), {}, [1, 0], (LN2 + LN4 / 2) / 1.5),
        ("reweight", (16, 1, 3), {"background_share": 0, "kappa": 0.5}, [1, 0], (LN2 + LN4 / 4) / 1.25),
        ("class_balanced", (99, 1, 2), {"beta": 0.5}, [1, 2], (1.2 * LN2 + 0.8 * LN4) / 2),
        ("class_balanced", (99, 1, 2), {"beta": 0}, [1, 2], (LN2 + LN4) / 2),
        ("focal", (1, 1, 1), {}, [1, 1], 0.0433),
        ("focal", (1, 1, 1), {}, [0, 0], 0.75 * 0.75**2 * LN4),
    ],
)
def test_a_loss_by_hand(name, counts, options, labels, expected):
    loss = LOSSES[name].part(counted(*counts), **options)
    value = loss(output_of([0.25, 0.5, 0.25], [0.25, 0.5, 0.25]), PairTargets(torch.tensor(labels), 1))
    assert value.item() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("logit_adjustment", {"tau": 1}, [0.45 / 1.95, 0.5 / 1.95, 1 / 1.95]),
        ("mixture", {"a": 0.5}, [0.45, 0.45 * (0.5 + 0.5 / 1.8), 0.1 * (0.5 + 0.5 / 0.2)]),
        ("mixture", {"a": 0}, [0.45, 0.45, 0.1]),
    ],
)
def test_a_scorer_by_hand(name, options, expected):
    scorer = SCORERS[name].part(counted(1000, 9, 1), **options)
    assert scorer(output_of([0.45, 0.45, 0.1]))[0].tolist() == pytest.approx(expected)
    with pytest.raises(InputError, match="needs the training counts"):
        SCORERS[name].part(UNKNOWN)


@pytest.mark.parametrize("loss", list(LOSSES))
def test_every_loss_is_finite_in_bfloat16_and_zero_without_pairs(shapes, loss):
    system, batch, _ = built(shapes, *NO_PIXELS, "RH.LOSS.NAME", loss)
    for own, has_pairs in ((batch, True), (Batch((with_boxes(batch.samples[0], 1),)), False)):
        with torch.device("meta"), torch.autocast("cpu", torch.bfloat16):
            value = system(own, 4)["predicates"]
        value.backward()
        assert value.isfinite() and (value > 0) == has_pairs
        assert all(each.grad.isfinite().all() for each in system.parameters() if each.requires_grad)


def test_a_scorer_is_chosen_at_test_time_and_recorded(shapes, tmp_path):
    run, results = tiny(shapes, tmp_path, *NO_PIXELS), []
    sgg("train", "--skip-test", *run)
    for a in (0, 1):
        sgg("test", *run, "TEST.RELATION.SCORER.NAME", "mixture", "TEST.RELATION.SCORER.MIXTURE.A", a)
        results.append(read(tmp_path / "inference/test/metrics.json"))
    assert [(result["scorer"], result["scorer_options"]) for result in results] == [
        ("mixture", {"a": a}) for a in (0, 1)
    ]
    assert results[1]["metrics"]["R@100"] < results[0]["metrics"]["R@100"]
