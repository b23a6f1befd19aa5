"""GCL, EICR and DRM's knowledge transfer, against what their authors' code computes."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import REFERENCE, read
from recent_cases import arrays, same_gradient, same_loss, same_values, stats_of, weights_of

from maskrcnn_benchmark.debias.losses.eicr import EICR, normal_factor
from maskrcnn_benchmark.debias.losses.gcl import GCL, GroupClassifier, predicate_groups
from maskrcnn_benchmark.debias.staged.drm import KnowledgeTransfer, TransferLoss, repeat_factors
from maskrcnn_benchmark.extend import ClassifierSpec, PairTargets, RelationOutput
from maskrcnn_benchmark.structures.objects import Pairs

ENVIRONMENTS = ("normal", "balanced", "over_balanced")
EICR_VARIANTS = read(REFERENCE / "recent/eicr/case.json")["variants"]


def gcl_on_case(order):
    """The loss, its five classifiers and the model's output, where the case's predicate r is our `order[r]`."""
    given, state = arrays("gcl", "inputs"), weights_of("gcl")
    back = order.argsort()
    stats = stats_of(given["counts"][back], given["pair_counts"][..., back])
    last = GroupClassifier(ClassifierSpec(stats, 40, {}, uses_frequency=True, trains_frequency=True))
    loss = GCL(stats, SimpleNamespace(classifier=last))
    classifiers = [*loss.earlier, last]
    for number, classifier in enumerate(classifiers, start=1):
        rows = back[classifier.known]
        classifier.linear.load_state_dict(
            {name: state[f"rel_classifer_{number}.{name}"][rows] for name in ("weight", "bias")}
        )
    features, ends = given["features"].requires_grad_(), torch.arange(320).view(160, 2)
    output = RelationOutput(
        None, features, None, None, None, None, Pairs(None, *ends.T), given["pair_labels"].flatten()
    )
    return loss, classifiers, replace(output, predicate_logits=last(output))


def test_gcls_groups_rates_and_classifiers():
    loss, classifiers, output = gcl_on_case(torch.arange(51))
    expected = arrays("gcl", "outputs")
    assert loss.group_of.tolist() == expected["group_of"].tolist()
    for number, classifier in enumerate(classifiers, start=1):
        known = classifier.known
        same_values(loss.rates[number - 1, known[1:]], expected["rates"][number - 1, known[1:]])
        same_values(classifier.frequency_bias, expected[f"freq_{number}"][:, known])
        same_values(classifier(output), expected[f"logits_{number}"][:, known])


@pytest.mark.parametrize(("ratio", "sizes"), [(3, [3, 3, 8, 6, 20, 10]), (4, [4, 6, 9, 19, 12]), (5, [4, 8, 10, 28])])
def test_gcls_group_sizes(ratio, sizes):
    """In the release's own order, which is not quite that of its counts."""
    groups = predicate_groups(np.arange(1, 51), arrays("gcl", "inputs")["counts"], ratio, 200)
    assert [len(group) for group in groups] == sizes


@pytest.mark.parametrize("batch", ["full", "short", "background"])
@pytest.mark.parametrize("numbering", ["by rank", "as in VG150"])
def test_gcls_losses_and_gradient(batch, numbering):
    ranks = torch.tensor(read(REFERENCE / "recent/gcl/case.json")["rank_of_vg150_predicate"])
    order = torch.arange(51) if numbering == "by rank" else ranks.argsort()
    loss, _, output = gcl_on_case(order)
    given, expected = arrays("gcl", "inputs"), arrays("gcl", "outputs")
    targets = PairTargets(order[given[f"{batch}.targets"]], 1, draws=given["draws"])
    assert loss.members(targets).tolist() == expected[f"{batch}.members"].bool().tolist()

    losses = loss(output, targets)
    assert len(losses) == 9
    for name, value in losses.items():
        theirs = name.replace("classifier", "ce").replace("distillation", "kd")
        same_loss(value, expected.get(f"{batch}.{theirs}", torch.zeros(())))  # absent if it sat the step out
    sum(losses.values()).backward()
    same_gradient(output.pair_features.grad, expected[f"{batch}.features_grad"])


@pytest.mark.parametrize("variant", EICR_VARIANTS)
def test_eicr(variant):
    given, expected, settings = arrays("eicr", "inputs"), arrays("eicr", "outputs"), EICR_VARIANTS[variant]
    loss = EICR(stats_of(given["counts"]), penalty_weight=settings["penalty"], curriculum=settings["curriculum"])
    logits = given["logits"].requires_grad_()
    predicates = given["targets"] * (not settings["all_targets_zero"])
    output = RelationOutput(logits, logits, logits, None, None)
    losses = loss(output, PairTargets(predicates, 1, settings["step"], given["draws"].float()))
    for number, name in enumerate(ENVIRONMENTS):
        same_loss(losses[f"{name}_risk"], expected[f"{variant}.risks"][number])
        same_loss(losses[f"{name}_penalty"], expected[f"{variant}.penalties"][number])
    total = sum(losses.values())
    same_loss(total, expected[f"{variant}.total"])
    total.backward()
    same_gradient(logits.grad, expected[f"{variant}.logits_grad"])


def test_eicrs_tables():
    given, expected = arrays("eicr", "inputs"), arrays("eicr", "outputs")
    loss = EICR(stats_of(given["counts"]))
    same_values(loss.rates[1:], expected["rates"][1:])
    same_values(loss.weights, expected["weights"].half())
    members = loss.members(PairTargets(given["targets"], 1, draws=given["draws"]))
    assert members.tolist() == expected["members"].bool().tolist()
    factors = [normal_factor(step, 30000) for step in expected["lambda_steps"].tolist()]
    same_values(torch.tensor(factors), expected["lambdas"])


def transfer_on_case(**options):
    """The fitted loss, and the triplet that each kind stands for."""
    given = arrays("drm_transfer", "inputs")
    head = SimpleNamespace(classify=None, part_widths=(4, 3, 4, 3))
    loss = TransferLoss(stats_of(classes=8, predicates=9), head, KnowledgeTransfer(max_examples=10_000, **options))
    features = torch.cat([given["predicate_features"], given["triplet_features"]], 1)
    loss.fit(given["triplets"].numpy(), features.numpy(), np.random.default_rng(0))
    return loss, given["triplets"].unique(dim=0)


def kinds_of(triplets, distinct):
    return (triplets[:, None] == distinct).all(2).nonzero()[:, 1]


def covariance_of_draws(source, kind):
    """What it must be by the way that they are drawn."""
    total = 0
    for lender, share in zip(source.lenders[kind], source.shares[kind], strict=True):
        start, size = source.starts[lender], source.sizes[lender]
        centred = source.examples[start : start + size].float() - source.means[lender]
        total += share * centred.T @ centred / max(size - 1, 1)
    return total


def test_drms_rates_and_donors():
    loss, distinct = transfer_on_case()
    expected = arrays("drm_transfer", "outputs")
    counts = arrays("drm_transfer", "inputs")["triplets"][:, 2].bincount()
    assert counts[1:].tolist() == expected["counts"][1:].tolist()
    same_values(torch.from_numpy(repeat_factors(counts.numpy()))[1:], expected["repeat_factor"][1:])
    same_values(loss.keep_rates[1:], expected["keep_rate"][1:])
    same_values(1 - loss.sources[0].shares[:, 0], expected["alpha"][1:])

    of_triplets = loss.sources[2]
    tail = of_triplets.shares[:, 0] < 1
    assert distinct[tail].tolist() == sorted(expected["tail_triplets"].tolist())
    donors = (of_triplets.sizes[:-1] > 0) & ~tail
    assert distinct[donors].tolist() == sorted(expected["donor_triplets"].tolist())

    # Each relation is listed f - 1 times, rounded at random.
    wanted = (expected["repeat_factor"] - 1).clamp(min=0) * counts
    assert ((loss.listed[:, 0].bincount(minlength=9) - wanted).abs() <= 2 * counts.sqrt() * (wanted > 0)).all()


@pytest.mark.parametrize(
    ("number", "part"), list(enumerate(["predicate.gated", "predicate.context", "triplet.gated", "triplet.context"]))
)
def test_drms_transferred_distributions(number, part):
    loss, distinct = transfer_on_case()
    source, expected = loss.sources[number], arrays("drm_transfer", "outputs")
    if part.startswith("predicate"):
        rows = torch.arange(1, 9)
        kinds = rows - 1
    else:
        rows = torch.arange(24)
        kinds = kinds_of(expected["tail_triplets"], distinct)
    means, covariances = expected[f"{part}_mean"][rows], expected[f"{part}_cov"][rows]
    same_values(source.means[kinds], means)
    same_values(torch.stack([covariance_of_draws(source, kind) for kind in kinds]), covariances)

    torch.manual_seed(0)
    draws = source(kinds[-1].repeat(40_000))
    scale = covariances[-1].abs().max().item()
    torch.testing.assert_close(draws.mean(0), means[-1].float(), atol=0.03 * scale**0.5, rtol=0)
    torch.testing.assert_close(draws.T.cov(), covariances[-1].float(), atol=0.04 * scale, rtol=0)


@pytest.mark.parametrize("pairing", ["aligned", "sorted"])
def test_which_predicates_drms_synthetic_rows_come_from(pairing):
    loss, distinct = transfer_on_case(pairing=pairing)
    triplets, expected = arrays("drm_transfer", "inputs")["draw.triplets"], arrays("drm_transfer", "outputs")
    for source in loss.sources:
        source.forward = lambda kinds: kinds[:, None]
    rows, labels = loss.synthesise(torch.stack([triplets[:, 2], triplets[:, 2] - 1, kinds_of(triplets, distinct)], 1))
    of_predicate_branch, of_triplet_branch = rows[:, 0] + 1, distinct[rows[:, 2], 2]
    assert labels.tolist() == of_predicate_branch.tolist()
    if pairing == "aligned":
        assert labels.tolist() == of_triplet_branch.tolist() == triplets[:, 2].tolist()
    else:
        assert labels.tolist() == expected["draw.predicate_row_labels"].tolist()
        assert of_triplet_branch.tolist() == expected["draw.triplet_row_labels"].tolist()
