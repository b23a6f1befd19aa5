"""SHA, SQUAT, DRM and REACT++, against what their authors' code computes. See reference/recent/README.md."""

from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import recent_weights
import torch
from helpers import NO_PIXELS, TASKS, words
from models import Given, inference_output, training_step
from recent_cases import arrays, same_gradient, same_loss, same_values, stats_of, weights_of

from maskrcnn_benchmark.assembly.loader import new_model
from maskrcnn_benchmark.common.devices import Runtime
from maskrcnn_benchmark.config.loading import load_config
from maskrcnn_benchmark.modeling.heads.react import SceneEncoder
from maskrcnn_benchmark.modeling.heads.squat import related_either_way
from maskrcnn_benchmark.modeling.perception.base import Percept
from maskrcnn_benchmark.modeling.perception.objects import objects_of
from maskrcnn_benchmark.modeling.perception.pyramid import Pyramid
from maskrcnn_benchmark.structures.batch import Batch, Sample
from maskrcnn_benchmark.structures.objects import Pairs, Segments

CPU = torch.device("cpu")
WIDTHS = "MODEL.ROI_BOX_HEAD.MLP_HEAD_DIM 40 RH.EMBED_DIM 20 RH.CONTEXT_HIDDEN_DIM 32 RH.CONTEXT_POOLING_DIM 40"
BLOCKS = "{0}.NUM_HEAD 4 {0}.KEY_DIM 8 {0}.VAL_DIM 8 {0}.INNER_DIM 48 {0}.DROPOUT_RATE 0"
SETTINGS = {
    "sha": "RH.PREDICTOR SHAPredictor " + BLOCKS.format("RH.SHA"),
    "drm": "RH.PREDICTOR DRMPredictor RH.DRM.UNION_DIM 24 RH.DRM.CONTRAST_DIM 16 " + BLOCKS.format("RH.DRM"),
    "squat": "RH.PREDICTOR SquatPredictor RH.CONTEXT_POOLING_DIM 48 RH.SQUAT.INNER_DIM 64 RH.SQUAT.SELECTOR_DIM 32 "
    "RH.SQUAT.DROPOUT_RATE 0 RH.SQUAT.PRETRAIN_ITERS 0",
    "react": "RH.PREDICTOR REACTPlusPlusPredictor MODEL.ROI_BOX_HEAD.MLP_HEAD_DIM 24 RH.REACT.HIDDEN_DIM 32 "
    "RH.REACT.SCENE_DIM 24 RH.REACT.DROPOUT_RATE 0 RH.LOSS.NAME react",
}
SQUAT = "RH.SQUAT.RHO {0} RH.SQUAT.TEST_RHO {0} RH.SQUAT.BETA {1} RH.SQUAT.TEST_BETA {1} RH.SQUAT.EDGE_FEATURES {2}"
CASES = {(head, task): "" for head in ("sha", "drm", "react") for task in ("predcls", "sgcls")} | {
    ("squat", "predcls"): SQUAT.format(0.5, 1.0, "obj_pair"),
    ("squat", "sgcls"): SQUAT.format(0.35, 0.7, "obj_pair"),
    ("squat", "predcls_fusion"): SQUAT.format(0.7, 0.7, "fusion"),
}
LOSS_NAMES = {
    "rel_loss": "predicates",
    "loss_rel": "predicates",
    "obj_loss": "objects",
    "predicate_contrastive": "predicate_contrast",
    "triplet_contrastive": "triplet_contrast",
    "loss_mask_query": "query_selector",
    "loss_mask_e2e": "edge_key_selector",
    "loss_mask_n2e": "node_key_selector",
    "l21_loss": "prototype_angles",
    "dist_loss2": "prototype_distances",
    "loss_dis": "pair_distances",
}
every_case = pytest.mark.parametrize(("head", "case"), CASES)
both_tasks = pytest.mark.parametrize("case", ["predcls", "sgcls"])


def under(prefix, tensors):
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def flat_inputs(head, training):
    """The case's inputs, with `pairs` counting the objects of the whole batch, and `images` for each object."""
    given = arrays(head, "inputs")
    first_objects = given["num_objects"].cumsum(0) - given["num_objects"]
    given["pairs"] = given["pairs"] + first_objects.repeat_interleave(given["num_pairs"])[:, None]
    given["images"] = torch.arange(2).repeat_interleave(given["num_objects"])
    if training:
        for name in {"pairs", "union_features"} & set(given):
            given[name] = given[name][given["train_rows"]]
    return given


def with_second_view(given):
    """The second view as two more images, without the boxes that it lost."""
    kept = given["view2.kept"]
    kept_pairs = kept[given["pairs"]].all(1)
    second = {name: given[f"view2.{name}"][kept] for name in ("boxes", "detector_logits", "object_features")}
    second |= {
        "labels": given["labels"][kept],
        "images": given["images"][kept] + 2,
        "image_sizes": given["image_sizes"],
        "pairs": (kept.cumsum(0) - 1 + len(kept))[given["pairs"][kept_pairs]],
        "union_features": given["view2.union_features"][kept_pairs],
        "train_targets": given["train_targets"][kept_pairs],
    }
    return {name: torch.cat([given[name], rows]) for name, rows in second.items()}


def batch_of(given, training):
    """The images, with the annotations behind `train_targets`, and those that only SQUAT's selectors are told of."""
    samples = []
    for image, (height, width) in enumerate(given["image_sizes"].tolist()):
        rows = (given["images"] == image).nonzero()[:, 0]
        relations = np.zeros((0, 3), np.int64)
        if training and "train_related" in given:
            ends = given["pairs"][(given["images"][given["pairs"][:, 0]] == image) & (given["train_targets"] > 0)]
            relations = np.pad((ends - rows[0]).numpy(), ((0, 0), (0, 1)), constant_values=1)
        boxes, labels = given["boxes"][rows].numpy(), given["labels"][rows].numpy()
        samples.append(Sample("", (width, height), None, boxes, labels, relations))
    return Batch(tuple(samples))


def objective_on(head, case, given, training, *overrides, manifest="manifest"):
    """A model with the case's weights, which takes the case's objects, pairs and features; and its batch."""
    task = case.removesuffix("_fusion")
    settings = ["MODEL.RELATION_ON", True, "RH.USE_GT_OBJECT_LABEL", True, *NO_PIXELS, *TASKS[task], *overrides]
    cfg = load_config(None, words(*settings, *f"{WIDTHS} {SETTINGS[head]} {CASES[head, case]}".split()))
    stats = stats_of()
    if head == "react":
        stats = stats_of(given["pair_counts"].sum((0, 1)), given["pair_counts"])
    model = new_model(cfg, stats, Runtime(CPU))
    model.start_training(stats)
    whole = model.train(training)

    network, maps = model.relation_model, None
    if head == "react":
        network.head.scene_encoder = SceneEncoder(channels=18, width=24)
        maps = Pyramid([[image.permute(1, 2, 0)] for image in given["scene_map"]], [1 / 32])
    state = getattr(recent_weights, head)(weights_of(head, manifest))
    network.head.load_state_dict({name: state[name] for name in network.head.state_dict()})
    if head == "squat":
        network.fusion.load_state_dict({"frequency_bias": given["freq"]})
    network.object_features = Given(given["object_features"])
    if "union_features" in given:
        network.union_features = Given(given["union_features"])

    batch = batch_of(given, training)
    logits = given.get("detector_logits")
    if task == "predcls" or head == "react":
        labels = given["labels" if task == "predcls" else "detector_labels"]
        logits = torch.full((len(labels), 13), -1000.0).scatter(1, labels[:, None], 1000)
    objects = objects_of(batch, given["images"].bincount().tolist(), given["boxes"], logits)
    pairs = Pairs(Segments.of(given["images"][given["pairs"][:, 0]].bincount().tolist(), CPU), *given["pairs"].T)
    if training:
        every_row = torch.arange(len(pairs))
        pairs = replace(pairs, targets=given["train_targets"], supervised=every_row, draws=every_row / len(pairs))
    model.perceive = lambda *_: Percept(objects, has_labels=True, maps=maps, pixels=[])
    whole.objective.choose_pairs = Mock(return_value=pairs)
    model.spec = replace(model.spec, inference=replace(model.spec.inference, pairs=Mock(return_value=pairs)))
    return whole, batch


def outputs_of(modules, run):
    """What `run` returns, and what each of the modules returned meanwhile."""
    caught = {}
    for name, module in modules.items():
        module.register_forward_hook(lambda _, __, output, name=name: caught.update({name: output}))
    return run(), caught


@every_case
def test_logits_and_intermediate_values(head, case):
    whole, batch = objective_on(head, case, flat_inputs(head, False), False)
    network, expected = whole.relation_model.head, under(f"{case}.", arrays(head, "outputs"))
    output, inner = outputs_of(dict(network.named_modules()), lambda: inference_output(whole, batch))
    same_values(output.relations.predicate_logits, expected["rel_logits"])
    if head != "react":
        same_values(output.head.object_logits.softmax(1), expected["obj_logits"].softmax(1))
    if head in ("sha", "drm"):
        assert output.head.labels.tolist() == expected["context_labels"].tolist()
        if case == "sgcls":
            same_values(output.head.object_logits, expected["obj_logits"])
    if head == "sha":
        same_values(inner["objects.encoder"], expected["object_context"])
        same_values(inner["edge_encoder"], expected["edge_context"])
    elif head == "drm":
        _, of_predicates, _, of_triplets = output.head.pair_features.split(network.part_widths, 1)
        same_values(of_predicates, expected["predicate_context"])
        same_values(of_triplets, expected["triplet_context"])
    elif head == "squat":
        nodes, edges = inner["graph_inputs"]
        same_values(nodes, expected["nodes"])
        same_values(edges, expected["edges"])
        scores = [selector(edges, output.pairs.segments) for selector in network.selectors.values()]
        same_values(torch.stack(scores), expected["selector_scores"])
    else:
        same_values(inner["scene_encoder"][0], arrays(head, "outputs")["scene_tokens"].flatten(0, 1))
        same_values(whole.objective.loss.shift, arrays(head, "outputs")["logit_shift"])


def check_step(whole, batch, expected):
    losses, output = training_step(whole, batch)
    wanted = {LOSS_NAMES[name]: value for name, value in expected.items() if name in LOSS_NAMES}
    assert set(losses) == set(wanted)
    for name, value in wanted.items():
        same_loss(losses[name], value)
    sum(losses.values()).backward()
    gradient = whole.relation_model.object_features.features.grad
    same_gradient(gradient[:12], expected["object_features_grad"])
    return output


@every_case
def test_losses_and_gradients(head, case):
    given = flat_inputs(head, True)
    whole, batch = objective_on(head, case, given, True)
    expected = under(f"{case}.train.", arrays(head, "outputs"))
    output = check_step(whole, batch, expected)
    if head == "squat":
        same_values(output.relations.predicate_logits, expected["rel_logits"])
        assert related_either_way(output.scene).tolist() == given["train_related"].bool().tolist()
    if head == "react":
        prototypes = whole.relation_model.head.prototypes
        same_values(prototypes.means, expected["protos_after"])
        assert prototypes.counts.tolist() == expected["counts_after"].tolist()
        same_gradient(prototypes.initial.grad, expected["proto_weight_grad"])


@both_tasks
def test_drm_on_two_views(case):
    whole, batch = objective_on("drm", case, with_second_view(flat_inputs("drm", True)), True)
    check_step(whole, batch, under(f"{case}.two_views.", arrays("drm", "outputs")))


@both_tasks
def test_sha_with_gcls_classifier(case):
    given = flat_inputs("sha", False)
    whole, batch = objective_on("sha", case, given, False, "RH.LOSS.NAME", "gcl", manifest="manifest_gcl")
    network, state = whole.relation_model, weights_of("sha", "manifest_gcl")
    network.loss_classifier.linear.load_state_dict(network.head.classifier.state_dict())
    network.loss_classifier.frequency_bias.data = state["freq_bias_5.obj_baseline.weight"]
    torch.nn.init.zeros_(network.head.classifier.weight)
    logits = inference_output(whole, batch).relations.predicate_logits
    same_values(logits, arrays("sha", "outputs")[f"{case}.gcl_rel_logits"])
