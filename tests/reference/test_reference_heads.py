"""Five heads and CogTree's loss, against what their authors' code computes. See reference/heads/README.md."""

from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import reference_head_weights
import torch
from helpers import NO_PIXELS, REFERENCE, TASKS, words
from models import Given, inference_output, training_output

from maskrcnn_benchmark.assembly.loader import new_model
from maskrcnn_benchmark.common.devices import Runtime
from maskrcnn_benchmark.config.loading import load_config
from maskrcnn_benchmark.debias.losses.cogtree import CogTree
from maskrcnn_benchmark.modeling.perception.base import Percept
from maskrcnn_benchmark.structures.batch import Batch, Sample
from maskrcnn_benchmark.structures.objects import Objects, Pairs, Segments
from maskrcnn_benchmark.structures.statistics import DatasetStats
from maskrcnn_benchmark.structures.vg150 import VG150
from maskrcnn_benchmark.structures.vocabulary import Vocabulary

CPU = torch.device("cpu")
WIDTHS = "MODEL.ROI_BOX_HEAD.MLP_HEAD_DIM 20 RH.EMBED_DIM 12 RH.CONTEXT_HIDDEN_DIM 10 RH.CONTEXT_POOLING_DIM 16"
SETTINGS = {
    "gps_net": "RH.PREDICTOR GPSNetPredictor RH.GPSNET_MODULE.GRAPH_HIDDEN_DIM 8",
    "graph_rcnn": "RH.PREDICTOR AGRCNNPredictor RH.GRCNN_MODULE.GRAPH_HIDDEN_DIM 8 RH.CONTEXT_POOLING_DIM 20",
    "msdn": "RH.PREDICTOR MSDNPredictor RH.MSDN_MODULE.GRAPH_HIDDEN_DIM 8",
    "pe_net": "RH.PREDICTOR PrototypeEmbeddingNetwork RH.PENET.HIDDEN_DIM 16 RH.PENET.DROPOUT_RATE 0",
    "sg_transformer": "RH.PREDICTOR SGTransformerPredictor RH.SG_TRANSFORMER.HIDDEN_DIM 12 "
    "RH.SG_TRANSFORMER.NUM_HEAD 3 RH.SG_TRANSFORMER.KEY_DIM 4 RH.SG_TRANSFORMER.VAL_DIM 4 "
    "RH.SG_TRANSFORMER.INNER_DIM 14 RH.SG_TRANSFORMER.DROPOUT_RATE 0",
}
LOSS_NAMES = {"l21_loss": "prototype_angles", "dist_loss2": "prototype_distances", "loss_dis": "pair_distances"}
every_head = pytest.mark.parametrize("head", SETTINGS)
both_tasks = pytest.mark.parametrize("task", ["predcls", "sgcls"])


def read_case(name):
    with np.load(REFERENCE / "heads" / name / "case.npz") as arrays:
        return {key: torch.from_numpy(arrays[key]) for key in arrays}


def under(prefix, case):
    return {name.removeprefix(prefix): tensor for name, tensor in case.items() if name.startswith(prefix)}


def close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=2e-5, rtol=0)


def objects_of(case, task):
    segments = Segments.of(case["in/counts"].tolist(), CPU)
    logits, labels = case["in/detector_logits"], case["in/detector_labels"]
    if task == "predcls":
        labels = case["in/labels"]
        logits = torch.full_like(logits, -1000).scatter(1, labels[:, None], 1000)
    scores = logits.softmax(1).gather(1, labels[:, None])[:, 0]
    sizes = case["in/image_sizes"].float()[segments.image]
    return Objects(segments, case["in/boxes"], sizes, logits, labels, scores)


def pairs_of(case, training):
    given = under("in/sampled/" if training else "in/all/", case)
    segments = Segments.of(given["pair_counts"].tolist(), CPU)
    first_object = case["in/counts"].cumsum(0) - case["in/counts"]
    pairs = Pairs(segments, *(given["pairs"] + first_object[segments.image, None]).T)
    if training:
        pairs = replace(
            pairs, targets=given["predicates"], supervised=torch.arange(len(pairs)), draws=torch.zeros(len(pairs))
        )
    return pairs, given["union_features"]


def objective_on_case(head, task, training):
    """A model with the case's weights, which takes the case's objects, pairs and features; and its batch."""
    case = read_case(head)
    settings = words("MODEL.RELATION_ON", True, "RH.USE_GT_OBJECT_LABEL", True, *NO_PIXELS, *TASKS[task])
    cfg = load_config(None, settings + words(*WIDTHS.split(), *SETTINGS[head].split()))
    stats = DatasetStats.unknown(Vocabulary(tuple("abcdefgh"), VG150.predicates))
    model = new_model(cfg, stats, Runtime(CPU))
    model.start_training(stats)
    network = model.train(training)

    relation_model, state = model.relation_model, getattr(reference_head_weights, head)(under("w/", case))
    relation_model.head.load_state_dict({name: state[name] for name in relation_model.head.state_dict()})
    if "freq_bias.obj_baseline.weight" in state:
        relation_model.fusion.load_state_dict({"frequency_bias": state["freq_bias.obj_baseline.weight"]})
    pairs, union_features = pairs_of(case, training)
    relation_model.object_features = Given(case["in/object_features"])
    relation_model.union_features = Given(union_features)
    model.perceive = lambda *_: Percept(objects_of(case, task), has_labels=True, maps=None, pixels=[])
    network.objective.choose_pairs = Mock(return_value=pairs)
    model.spec = replace(model.spec, inference=replace(model.spec.inference, pairs=Mock(return_value=pairs)))

    labels = case["in/labels"].split(case["in/counts"].tolist())
    batch = Batch(tuple(Sample("", (0, 0), None, None, of_image.numpy(), None) for of_image in labels))
    return network, batch, under(f"out/{task}/{'train' if training else 'eval'}/", case)


@every_head
@both_tasks
@pytest.mark.parametrize("training", [False, True], ids=["eval", "train"])
def test_logits(head, task, training):
    network, batch, expected = objective_on_case(head, task, training)
    output = training_output(network, batch) if training else inference_output(network, batch)
    close(output.relations.predicate_logits, expected["logits"])
    close(output.head.object_logits, expected["object_logits"])


@every_head
@both_tasks
def test_losses_and_gradients(head, task):
    network, batch, expected = objective_on_case(head, task, True)
    losses = network.losses(batch)
    close(losses, {LOSS_NAMES.get(name, name): value for name, value in under("loss/", expected).items()})

    sum(losses.values()).backward()
    model = network.relation_model
    gradients = {name: getattr(model, name).features.grad for name in ("object_features", "union_features")}
    if head == "pe_net":
        gradients["rel_embed.weight"] = model.head.predicate_embedding.weight.grad
    close(gradients, under("grad/", expected))


@pytest.mark.parametrize("batch", ["0/", "1/", "2/"])
def test_cogtrees_tree_loss(batch):
    case = read_case("cogtree")
    stats = replace(DatasetStats.unknown(VG150), predicate_counts=case["in/predicate_counts"].long())
    given = under(batch, case)
    loss = CogTree(stats, tree="vg150").tree_loss(given["logits"].requires_grad_(), given["predicates"])
    loss.backward()
    close(loss, given["tree_loss"].float())
    close(given["logits"].grad, given["grad"])
