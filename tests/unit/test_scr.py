import math

import numpy as np
import pytest
import torch
from helpers import REFERENCE, read
from hypothesis import given, settings
from hypothesis import strategies as st

from maskrcnn_benchmark import scr_loss, scr_weights
from maskrcnn_benchmark.debias.losses.scr import SkewClassBalanced
from maskrcnn_benchmark.structures.outputs import PairTargets, RelationOutput
from maskrcnn_benchmark.structures.statistics import DatasetStats
from maskrcnn_benchmark.structures.vocabulary import Vocabulary

CASES = read(REFERENCE / "scr/cases.json")
ARRAYS = np.load(REFERENCE / "scr/cases.npz")


def stats_of(output):
    return DatasetStats.unknown(Vocabulary(("thing",), tuple(map(str, range(1, output.visual.shape[1])))))


def tensors(name):
    freq, emb, visual = (torch.from_numpy(ARRAYS[f"{name}/{part}"]).float() for part in ("freq", "emb", "visual"))
    output = RelationOutput(visual + freq.sigmoid() + emb, visual, visual, freq, emb)
    return output, torch.from_numpy(ARRAYS[f"{name}/labels"]).long()


@pytest.mark.parametrize("estimate", ["freq+emb", "freq", "emb"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_the_authors_weights_and_loss(case, estimate):
    output, labels = tensors(case["name"])
    prior = {"freq+emb": output.frequency + output.embedding, "freq": output.frequency, "emb": output.embedding}[
        estimate
    ]
    options = {"lam": case["lambda"], "delta": case["delta"]}
    expected = pytest.approx(case["loss"][estimate], rel=1e-4)

    np.testing.assert_allclose(
        scr_weights(prior, labels, **options), ARRAYS[f"{case['name']}/weights/{estimate}"], rtol=1e-4
    )
    assert scr_loss(output.predicate_logits, prior, labels, **options).item() == expected
    assert (
        SkewClassBalanced(stats_of(output), estimate=estimate, **options)(output, PairTargets(labels, 6)).item()
        == expected
    )


def test_twice_the_images_give_the_same_loss():
    output, labels = tensors("vg_default")
    twice = torch.arange(len(labels)).repeat(2)
    loss = SkewClassBalanced(stats_of(output))(output.rows(twice), PairTargets(labels[twice], 12))
    assert loss.item() == pytest.approx(CASES[0]["loss"]["freq+emb"], rel=1e-4)


def test_the_weight_and_skew_of_each_predicate_for_the_report():
    """The two pairs of the next test, and a predicate without any."""
    prior = torch.tensor([[math.log(3), -math.log(3)]] * 2)
    output = RelationOutput(prior, prior, prior, prior, None)
    loss = SkewClassBalanced(stats_of(output))
    loss(output.rows([0]), PairTargets(torch.tensor([0]), 6))
    assert loss.by_predicate()["weight"][1].isnan()
    loss = SkewClassBalanced(stats_of(output))
    loss(output, PairTargets(torch.tensor([0, 1]), 6))
    assert loss.by_predicate()["skew"].tolist() == pytest.approx([-(2**0.5), 2**0.5])
    assert loss.by_predicate()["weight"].equal(scr_weights(prior, torch.tensor([0, 1])))


def test_two_pairs_by_hand():
    # Both rows estimate (0.75, 0.25), so the sizes are (1.5, 0.5). Their skews, -1.41 and 1.41, have mean 0.
    prior = torch.tensor([[math.log(3), -math.log(3)]] * 2)
    share = 1 / (1 + math.exp(-0.5))
    beta = 1 + 0.06 * (share * math.log2(share) + (1 - share) * math.log2(1 - share))
    common, rare = 1 / (1 - beta**1.5), 1 / (1 - beta**0.5)
    assert scr_weights(prior, torch.tensor([0, 1])).tolist() == pytest.approx([1, 2 * rare / (common + rare)], rel=1e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("columns", [[3], [0], slice(None)])
def test_an_estimate_that_underflows(columns, dtype):
    output, labels = tensors("vg_default")
    prior, logits = output.frequency.clone(), output.visual.to(dtype).requires_grad_()
    prior[:, columns] = -1000
    weights, loss = scr_weights(prior.to(dtype), labels), scr_loss(logits, prior.to(dtype), labels)
    loss.backward()
    assert weights.isfinite().all() and (weights > 0).all()
    assert loss > 0 and loss.isfinite() and logits.grad.isfinite().all()


def test_no_pairs_and_no_gradient_to_the_prior():
    assert scr_loss(torch.zeros(0, 5), torch.zeros(0, 5), torch.zeros(0, dtype=torch.long)) == 0
    assert not scr_weights(torch.randn(4, 5, requires_grad=True), torch.arange(4)).requires_grad


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.integers(1, 40), st.integers(2, 12), st.sampled_from([0, 1, 30, 500]), st.floats(0, 1))
def test_weights_are_positive_and_follow_their_pairs(seed, pairs, classes, spread, lam):
    generator = torch.Generator().manual_seed(seed)
    prior = spread * torch.randn(pairs, classes, generator=generator)
    labels, order = torch.randint(classes, (pairs,), generator=generator), torch.randperm(pairs, generator=generator)
    weights = scr_weights(prior, labels, lam)
    assert weights.isfinite().all() and (weights > 0).all()
    torch.testing.assert_close(scr_weights(prior[order], labels[order], lam), weights[order], rtol=1e-4, atol=0)
