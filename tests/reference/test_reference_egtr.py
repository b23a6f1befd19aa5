"""EGTR's head, matching, losses and ranking, against what its authors' code computes from the same detector outputs."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import REFERENCE, read, words
from recent_cases import arrays, same_gradient, same_loss, same_values, stats_of, weights_of

from maskrcnn_benchmark.assembly.loader import new_model
from maskrcnn_benchmark.common.devices import Runtime
from maskrcnn_benchmark.config.loading import load_config
from maskrcnn_benchmark.debias.scorers.base import foreground_shares
from maskrcnn_benchmark.evaluation.evaluator import Evaluator
from maskrcnn_benchmark.evaluation.matching import unconstrained_triplets
from maskrcnn_benchmark.modeling.models.egtr import extractor, matching
from maskrcnn_benchmark.modeling.models.egtr.detector import Decoded
from maskrcnn_benchmark.structures.annotations import ImageRecord, Split, Task
from maskrcnn_benchmark.structures.batch import Batch, Sample

EXPECTED = arrays("egtr", "outputs")
LAYERS = 6
AS_PUBLISHED = ["AUXILIARY_LOSSES", False, "CLIP_BOXES", False]
UNSAMPLED = ["EGTR.NEGATIVES", 0, "EGTR.NON_MATCHING", 0]
VARIANTS = {
    "train": [],
    "train_few": ["EGTR.NEGATIVES", 3, "EGTR.NON_MATCHING", 5],
    "train_aux": ["AUXILIARY_LOSSES", True],
    "eval": UNSAMPLED,
    "no_freq": [*UNSAMPLED, "EGTR.FREQUENCY", "none"],
    "adjusted": ["SCORER.NAME", "logit_adjustment", "LOGIT_ADJUSTMENT.TAU", 0.3],
    "log_softmax": ["EGTR.FREQUENCY", "log_softmax"],
}
LOSSES = {"classes": "ce", "boxes": "bbox", "giou": "giou", "relations": "rel", "connectivity": "connectivity"}
RENAMES = {
    "proj_q": "subject_maps",
    "proj_k": "object_maps",
    "final_sub_proj": f"subject_maps.{LAYERS}",
    "final_obj_proj": f"object_maps.{LAYERS}",
    "rel_predictor_gate": "gate",
    "rel_predictor": "relations",
    "connectivity_layer": "connectivity",
    "layers.0": "first",
    "layers.1": "rest.1",
    "layers.2": "rest.3",
}


@pytest.fixture(autouse=True, params=[4000, 140], ids=["whole", "in chunks"])
def pairs_at_once(request, monkeypatch):
    monkeypatch.setattr(extractor, "_PAIRS_AT_ONCE", request.param)


class Case:
    """The model with the case's head, and a detector that returns the case's arrays."""

    def __init__(self, variant):
        self.given = given = arrays("egtr", "inputs")
        for name in ("queries", "keys", "hidden", "logits", "boxes"):
            given[name].requires_grad_()
        self.stats = self._stats(torch.nn.functional.pad(given["counts"][:-1, :-1], (1, 0, 1, 0, 1, 0)).long())
        options = dict(zip(AS_PUBLISHED[::2], AS_PUBLISHED[1::2], strict=True))
        options |= zip(VARIANTS[variant][::2], VARIANTS[variant][1::2], strict=True)
        cfg = load_config("configs/demo/egtr.yaml", words(*(word for pair in options.items() for word in pair)))
        self.model = model = new_model(cfg, self.stats, Runtime(torch.device("cpu")))
        model.extractor = extractor.RelationExtractor(24, LAYERS + 1, self.stats.vocabulary)
        model.extractor.load_state_dict(self._weights() | {"frequency": model.extractor.frequency})
        model.start_training(self.stats)
        model.detect = self.decoded
        self.batch = Batch(tuple(map(self._sample, range(3))))

    def decoded(self, batch=None, every_layer=False):
        given, first = self.given, 0 if every_layer else -1
        sources = (torch.stack([*given[name], given["hidden"]], 2) for name in ("queries", "keys"))
        return Decoded(*sources, *(given[name][first:].transpose(0, 1) for name in ("logits", "boxes")))

    def _stats(self, counts):
        [codes] = counts.flatten().nonzero(as_tuple=True)
        stats = stats_of(counts.sum((0, 1)), classes=12, predicates=14)
        return replace(stats, seen_triplets=codes, triplet_counts=counts.flatten()[codes].numpy())

    def _weights(self):
        weights = weights_of("egtr")
        for theirs, ours in RENAMES.items():
            weights = {name.replace(theirs, ours): tensor for name, tensor in weights.items()}
        return weights

    def _sample(self, image):
        given = self.given
        counts = given["num_objects"].tolist()
        height, width = given["image_sizes"][image].tolist()
        centres, sides = given["target_boxes"].split(counts)[image].chunk(2, 1)
        boxes = torch.cat([centres - sides / 2, centres + sides / 2], 1) * torch.tensor([width, height] * 2)
        labels = given["target_labels"].split(counts)[image] + 1
        relations = given["relations"][given["relations"][:, 0] == image, 1:] + torch.tensor([0, 0, 1])
        return Sample(str(image), (width, height), None, boxes.numpy(), labels.numpy(), relations.numpy())


def test_the_frequency_bias():
    case = Case("train")
    same_values(case.model.extractor.frequency, EXPECTED["freq_table"][:-1, :-1])
    same_values(foreground_shares(case.stats), EXPECTED["predicate_prior"])
    same_values(Case("log_softmax").model.extractor.frequency, EXPECTED["log_softmax.freq_table"][:-1, :-1])


def test_the_extractor():
    case = Case("train")
    as_subject, as_object, logits, _ = case.decoded()
    head, classes = case.model.extractor, logits[:, 0].argmax(2)
    subjects, objects, gates = head.parts_and_gates(as_subject, as_object)
    same_values(gates, EXPECTED["gates"])
    halves = torch.einsum("ijs,isd->ijd", gates[0], subjects[0]), torch.einsum("ijs,jsd->ijd", gates[0], objects[0])
    same_values(torch.cat(halves, 2), EXPECTED["pair_features"][0])
    relation_logits, connectivity = head(as_subject, as_object, classes)
    same_values(relation_logits, EXPECTED["rel_logits"])
    same_values(connectivity, EXPECTED["connectivity_logits"])
    without_frequency, _ = Case("no_freq").model.extractor(as_subject, as_object, classes)
    same_values(without_frequency, EXPECTED["rel_logits_without_freq"])


def test_the_matching_of_each_layer():
    case = Case("train_aux")
    truth = matching.Truth.of(case.batch.samples, torch.device("cpu"))
    expected = [*EXPECTED["train_aux.matched_query"], EXPECTED["matched_query"]]
    for layer, (logits, boxes) in enumerate(zip(case.given["logits"], case.given["boxes"], strict=True)):
        found = matching.matches(logits, boxes, truth)
        assert np.concatenate([match.queries for match in found]).tolist() == expected[layer].tolist()
        losses = matching.detection_losses(logits, boxes, truth, found)
        for name, loss in losses.items():
            same_loss(loss, EXPECTED[f"train_aux.loss_{LOSSES[name]}" + (f"_{layer}" if layer < LAYERS - 1 else "")])
    uncertainty = torch.tensor(np.concatenate([match.uncertainty(1e-14) for match in found]))
    same_values(uncertainty, EXPECTED["uncertainty"])
    same_values(uncertainty.logit(), EXPECTED["matched_cost"])


@pytest.mark.parametrize("variant", ["train", "train_few", "train_aux", "eval", "no_freq"])
def test_the_losses(variant):
    case = Case(variant)
    losses = case.model.losses(case.batch)
    assert losses.keys() == LOSSES.keys()
    for ours, theirs in LOSSES.items():
        of_layers = [value for name, value in EXPECTED.items() if name.startswith(f"{variant}.loss_{theirs}")]
        same_loss(losses[ours], sum(of_layers))
    same_loss(sum(losses.values()), EXPECTED[f"{variant}.total"])


@pytest.mark.parametrize(
    ("variant", "inputs"), [("train", ["logits", "boxes", "queries", "keys", "hidden"]), ("train_few", ["hidden"])]
)
def test_the_samples_and_the_gradients(variant, inputs):
    case, outputs = Case(variant), []
    case.model.extractor.register_forward_hook(lambda module, arguments, output: outputs.append(output[0]))
    total = sum(case.model.losses(case.batch).values())
    of_entries, *gradients = torch.autograd.grad(total, [*outputs, *(case.given[name] for name in inputs)])
    expected = EXPECTED[f"{variant}.rel_logits_grad"]
    same_gradient(of_entries, expected)
    assert torch.equal(of_entries != 0, expected != 0)
    assert of_entries.count_nonzero((1, 2, 3)).tolist() == EXPECTED[f"{variant}.num_sampled"].tolist()
    for name, gradient in zip(inputs, gradients, strict=True):
        same_gradient(gradient[-1] if name in ("logits", "boxes") else gradient, EXPECTED[f"{variant}.{name}_grad"])


@pytest.mark.parametrize("variant", ["eval", "adjusted"])
@torch.no_grad()
def test_the_ranking_and_the_recalls(variant):
    case = Case(variant)
    predictions = case.model.eval().checked_predictions(case.batch, Task.SGDET)
    for image, prediction in enumerate(predictions):
        assert (prediction.labels - 1).tolist() == EXPECTED["object_labels"][image].tolist()
        same_values(torch.tensor(prediction.scores), EXPECTED["object_scores"][image])
        np.testing.assert_allclose(prediction.boxes, EXPECTED["pixel_boxes"][image], atol=1e-3)
        assert prediction.pairs[:100].tolist() == EXPECTED[f"{variant}.pairs"][image].tolist()
        same_values(torch.tensor(prediction.predicate_scores[:100, 1:]), EXPECTED[f"{variant}.pair_scores"][image])

        triplets, scores = unconstrained_triplets(prediction)
        subjects, objects, _ = expected = EXPECTED[f"{variant}.ng_triplets"][image].T
        assert [*triplets.pairs.T.tolist(), (triplets.predicates - 1).tolist()] == expected.tolist()
        of_objects = prediction.scores[subjects] * prediction.scores[objects]
        same_values(torch.tensor(scores / of_objects), EXPECTED[f"{variant}.ng_scores"][image])

    # The authors count a repeated relation once.
    records = [
        ImageRecord(sample.image_id, *sample.size, sample.boxes, sample.labels, np.unique(sample.relations, axis=0))
        for sample in case.batch.samples
    ]
    evaluator = Evaluator(Split.of("case", case.stats.vocabulary, records), Task.SGDET)
    for image, prediction in enumerate(predictions):
        evaluator.add(image, prediction)
    expected = read(REFERENCE / "recent/egtr/case.json")["metrics"][variant]
    assert {name: evaluator.result().metrics[name] for name in expected} == pytest.approx(expected, abs=1e-9)


@torch.no_grad()
def test_logit_adjustment_stays_inside_the_sigmoid():
    case = Case("adjusted")
    scores = case.model.scorer(case.model.output(case.batch))
    expected = EXPECTED["adjusted.rel_probs"][:, ~torch.eye(20, dtype=torch.bool)].flatten(0, 1)
    same_values(scores[:, 1:] / (1 - scores[:, :1]), expected)
