"""Losses and scorers against values worked by hand, and through a run."""

import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import NO_PIXELS, metrics, read, refusal, sgg, tiny
from models import built, with_boxes

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.debias.losses import cogtree, pcpl
from maskrcnn_benchmark.debias.losses.base import LOSSES
from maskrcnn_benchmark.debias.losses.mean_teacher import MeanTeacher
from maskrcnn_benchmark.debias.scorers.base import SCORERS
from maskrcnn_benchmark.debias.scorers.image_mixture import ImageMixture, SmoothedFrequencies
from maskrcnn_benchmark.structures.batch import Batch
from maskrcnn_benchmark.structures.objects import Pairs, Segments
from maskrcnn_benchmark.structures.outputs import PairTargets, RelationOutput
from maskrcnn_benchmark.structures.statistics import DatasetStats
from maskrcnn_benchmark.structures.vg150 import VG150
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
        # The median of 1 and 3 is 2, and a predicate that never occurs has no part in it.
        ("median_reweight", (99, 1, 3), {}, [1, 2], (2 * LN2 + 2 / 3 * LN4) / 2),
        ("median_reweight", (99, 1, 3), {}, [1, 0], (2 * LN2 + LN4) / 2),
        ("median_reweight", (99, 4, 0), {}, [1, 1], LN2),
        ("class_balanced", (99, 1, 2), {"beta": 0.5}, [1, 2], (1.2 * LN2 + 0.8 * LN4) / 2),
        ("class_balanced", (99, 1, 2), {"beta": 0}, [1, 2], (LN2 + LN4) / 2),
        ("focal", (1, 1, 1), {}, [1, 1], 0.0433),
        ("focal", (1, 1, 1), {}, [0, 0], 0.75 * 0.75**2 * LN4),
        ("focal", (1, 1, 1), {"gamma": 0, "alpha": 0.5}, [1, 0], (LN2 + LN4) / 4),
        # With D = I, the cosine is p_y / |p|.
        ("ppdl", (1, 1, 1), {}, [1, 1], LN2 * (2 - 0.5 / 0.375**0.5)),
        # c = 1 / (1 + 0.25), p = 2/3 among the foreground, and the background pair does not count.
        ("learned_confidence", (9, 1, 1), {}, [1, 0], -math.log(2 / 3 * (0.8 * 2 / 3 + 0.2)) / 2 - 0.1 * math.log(0.8)),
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
    network, batch, _ = built(shapes, *NO_PIXELS, "RH.LOSS.NAME", loss)
    one_box = Batch((with_boxes(batch.samples[0], 1),))
    for inputs, has_pairs in ((batch, True), (one_box, False)):
        with torch.device("meta"), torch.autocast("cpu", torch.bfloat16):
            value = sum(network.losses(inputs).values())
        value.backward()
        assert value.isfinite() and (value > 0) == has_pairs
        gradients = [parameter.grad for parameter in network.parameters() if parameter.grad is not None]
        assert gradients and all(gradient.isfinite().all() for gradient in gradients)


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


def test_pcpl():
    assert pcpl.independence_weights(torch.tensor([[0.0], [1], [4]])).tolist() == pytest.approx(
        [0.42333, 0.09, 1.09], 1e-4
    )
    assert pcpl.independence_weights(torch.ones(3, 2)).tolist() == [1, 1, 1]
    loss = pcpl.PCPL(counted(1, 1, 1))
    loss.load_state_dict({"centres": torch.tensor([[0.0], [1], [4]])})
    output = replace(output_of(*[[0.25, 0.5, 0.25]] * 3), pair_features=torch.tensor([[2.0], [6], [0]]))
    assert loss(output, PairTargets(torch.tensor([1, 1, 2]), 1)).item() == pytest.approx(
        (0.18 * LN2 + 1.09 * LN4) / 1.27
    )
    assert loss.centres[:, 0].tolist() == [0, 1 + 0.5 * 6 / 3, 4 - 0.5 * 4 / 2]


def test_ppdls_rows_follow_the_predictions():
    loss = LOSSES["ppdl"].part(counted(1, 1, 1))
    loss(output_of([0.2, 0.6, 0.2], [0.4, 0.4, 0.2]), PairTargets(torch.tensor([1, 1]), 1))
    torch.testing.assert_close(loss.usual, torch.tensor([[1, 0, 0], [0.03, 0.95, 0.02], [0, 0, 1]]))


def test_dlfe():
    scorer = SCORERS["dlfe"].part(UNKNOWN)
    scorer.observe(
        output_of([0.7, 0.2, 0.1], [0.5, 0.4, 0.1], [0.9, 0.05, 0.05]), PairTargets(torch.tensor([1, 1, 0]), 1)
    )
    assert scorer.frequencies.tolist() == pytest.approx([1, 0.057, 0.03])
    scorer.frequencies = torch.tensor([1, 0.8, 0.1])
    assert scorer(output_of([0.5, 0.4, 0.1]))[0].tolist() == pytest.approx([0.5, 0.5, 1], 1e-3)


def test_dlfe_can_be_chosen_after_training_and_is_refused_without_it(shapes, tmp_path):
    dlfe = ["TEST.RELATION.SCORER.NAME", "dlfe"]
    before, after = (tiny(shapes, tmp_path / name, *NO_PIXELS) for name in ("before", "after"))
    sgg("train", *before, *dlfe)
    sgg("train", *after)
    plain = metrics(tmp_path / "after")
    sgg("test", *after, *dlfe)
    assert plain != metrics(tmp_path / "after") == metrics(tmp_path / "before")
    untrained = tiny(shapes, tmp_path / "freq", *NO_PIXELS, "RH.PREDICTOR", "FrequencyPredictor")
    assert "dlfe needs label frequencies" in refusal("train", *untrained, *dlfe)


def test_cogtrees_induction():
    """1 and 3 attract others; 4 is right about itself but attracts none; 5 never occurs."""
    confusion = [
        [1, 5, 0, 2, 0, 0],
        [0, 9, 0, 1, 0, 0],
        [0, 1, 2, 6, 0, 0],
        [0, 2, 0, 8, 0, 0],
        [0, 1, 0, 2, 7, 0],
        [0] * 6,
    ]
    assert cogtree.induce_concepts(np.array(confusion)).tolist() == [1, 1, 3, 3, 3, 3]
    assert cogtree.induce_concepts(np.diag([1, 5, 2])).tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("form", "expected"),
    [
        ("paper", 0.8283),
        # 3 inner nodes. The two with 2 children, of heights 4 and 3, are passed twice in all; the third has height 2.
        ("code", ((1.4 + 1.3) * LN2 / 2 * 2 + 1.2 * math.log(3)) / 1.5),
    ],
)
def test_cogtrees_loss_on_a_path_with_2_2_and_3_children(form, expected):
    stats = replace(DatasetStats.unknown(Vocabulary(("thing",), tuple("abcde"))), predicate_counts=torch.ones(6).long())
    loss = cogtree.CogTree(stats, form=form)
    loss.load_state_dict({"concepts": torch.tensor([0, 0, 0, 0, 4])})
    logits = torch.zeros(2, 6, requires_grad=True)
    value = loss.tree_loss(logits, torch.tensor([2, 0]))
    value.backward()
    assert value.item() == pytest.approx(expected, abs=1e-4)
    assert not logits.grad[:, 0].any() and not logits.grad[1].any() and logits.grad[0, 2] < 0
    assert loss.tree_loss(logits, torch.tensor([0, 0])) == 0


def test_cogtrees_published_tree():
    loss = cogtree.CogTree(DatasetStats.unknown(VG150), tree="vg150")
    assert len(loss.heights) == 10 and (loss.concepts == VG150.predicates.index("on")).sum() == 28
    with pytest.raises(InputError, match="VG150's predicates"):
        cogtree.CogTree(UNKNOWN, tree="vg150")


def test_the_image_mixture_guesses_a_rare_predicate_in_the_crowded_image():
    """Shares of 0.9 and 0.1 are worth 5/9 and 5 to mean recall. The images expect 1 and 7 relations."""
    stats = replace(DatasetStats.unknown(Vocabulary(("a",), ("on", "by"))), seen_triplets=torch.ones(1))
    stats = replace(stats, predicate_counts=torch.tensor([0, 90, 10]))
    rows = torch.zeros(8, dtype=torch.int64)
    logits = torch.tensor([0, 0.7, 0.3]).log().expand(8, 3)
    pairs = Pairs(Segments.of([1, 7], torch.device("cpu")), rows, rows)
    output = RelationOutput(logits, logits, logits, None, None, SimpleNamespace(scores=torch.ones(1)), pairs)
    scores = ImageMixture(stats, a=0.5, count_share=0)(output)
    assert scores[0].tolist() == pytest.approx([0, 0.7 * (2 + 5 / 18), 0.3 * (2 + 2.5)])
    assert scores[1].tolist() == pytest.approx([0, 0.7 * (0.5 + 5 / 18), 0.3 * (0.5 + 2.5)])
    assert scores[:2].argmax(1).tolist() == [1, 2]


def test_the_image_mixture_falls_back_on_each_classs_counts():
    """Class a is only ever "on" a, 18 times, and b only "by" b, twice. So the prior is 19 to 3."""
    vocabulary = Vocabulary(("a", "b"), ("on", "by"))
    codes = torch.tensor([(1 * 3 + 1) * 3 + 1, (2 * 3 + 2) * 3 + 2])
    stats = replace(DatasetStats.unknown(vocabulary), frequency_codes=codes, frequency_counts=torch.tensor([18, 2]))
    prior = torch.tensor([19, 3]) / 22
    of_a, of_b = torch.tensor([18, 0]) + 20 * prior, torch.tensor([0, 2]) + 20 * prior
    unseen = of_a * of_b / prior
    shares = SmoothedFrequencies(stats)(torch.tensor([1, 1, 2]), torch.tensor([2, 1, 2]))
    torch.testing.assert_close(shares[0], unseen / unseen.sum())
    assert shares[1, 0] > 0.97 and shares[2, 1] > 2 / 12


def test_the_mean_teachers_two_terms():
    """With a power of 1, shares of 0.75 and 0.25 weigh 5/3 and 3. The model's logits cancel the shift by those."""
    stats = replace(DatasetStats.unknown(Vocabulary(("a",), ("on", "by"))), seen_triplets=torch.ones(1))
    stats = replace(stats, predicate_counts=torch.tensor([0, 3, 1]))
    weights = torch.tensor([0.3, 5 / 3, 3])
    logits = (torch.tensor([0.25, 0.5, 0.25]) / weights).log().expand(4, 3)
    taught = SimpleNamespace(predicate_logits=(torch.tensor([0.0, 1, 0]) / weights).log().expand(4, 3))
    model = SimpleNamespace(num_steps=100, new_teacher=lambda: lambda _: taught)
    pairs = Pairs(Segments.of([2, 2], torch.device("cpu")), None, None)
    output = RelationOutput(logits, logits, logits, None, None, None, pairs)
    targets = PairTargets(torch.tensor([1, 1, 1, 2]), 2, step=11)

    loss = MeanTeacher(stats, model, power=1, teacher_share=0.25)
    annotated = (5 * math.log(2) + 3 * math.log(4)) / 8
    assert loss(output, targets) == pytest.approx({"predicates": 0.75 * annotated, "teacher": 0.25 * math.log(2)})
    assert loss(output, replace(targets, step=10)) == pytest.approx({"predicates": annotated})
    # The first image's two relations share what the second's one has alone, and the three average 1.
    assert loss._shares_of_image(pairs.segments, targets.predicates).tolist() == pytest.approx([0.75, 0.75, 1.5, 1])
