"""Five heads and CogTree's loss, against what their authors' code computes. See reference/heads/README.md."""

from dataclasses import replace

import numpy as np
import pytest
import reference_heads
import torch
from helpers import NO_PIXELS, REFERENCE, TASKS, words

from maskrcnn_benchmark.config.loading import load_config
from maskrcnn_benchmark.debias.losses.cogtree import CogTree
from maskrcnn_benchmark.engine.build_system import new_system
from maskrcnn_benchmark.structures.batch import Batch
from maskrcnn_benchmark.structures.graph import Objects, Pairs, Segments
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


class Given(torch.nn.Module):
    """A feature source that returns the case's features."""

    def __init__(self, features):
        super().__init__()
        self.features = features.requires_grad_()

    def forward(self, *_):
        return self.features


def read_case(name):
    with np.load(REFERENCE / "heads" / name / "case.npz") as arrays:
        return {key: torch.from_numpy(arrays[key]) for key in arrays}


def under(prefix, case):
    return {name.removeprefix(prefix): tensor for name, tensor in case.items() if name.startswith(prefix)}


def close(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=2e-5, rtol=0)


def objects_of(case, task, training):
    segments = Segments.of(case["in/counts"].tolist(), CPU)
    logits, labels = case["in/detector_logits"], case["in/detector_labels"]
    if task == "predcls":
        labels = case["in/labels"]
        logits = torch.full_like(logits, -1000).scatter(1, labels[:, None], 1000)
    scores = logits.softmax(1).gather(1, labels[:, None])[:, 0]
    sizes = case["in/image_sizes"].float()[segments.image]
    targets = case["in/labels"] if training else None
    return Objects(segments, case["in/boxes"], sizes, logits, labels, scores, targets=targets)


def pairs_of(case, training):
    given = under("in/sampled/" if training else "in/all/", case)
    segments = Segments.of(given["pair_counts"].tolist(), CPU)
    first_object = case["in/counts"].cumsum(0) - case["in/counts"]
    pairs = Pairs(segments, *(given["pairs"] + first_object[segments.image, None]).T)
    if training:
        pairs = replace(pairs, targets=given["predicates"], supervised=torch.arange(len(pairs)))
    return pairs, given["union_features"]


def system_on_case(head, task, training):
    """A system with the case's weights, whose network takes the case's objects, pairs and features."""
    case = read_case(head)
    settings = words("MODEL.RELATION_ON", True, "RH.USE_GT_OBJECT_LABEL", True, *NO_PIXELS, *TASKS[task])
    cfg = load_config(None, settings + words(*WIDTHS.split(), *SETTINGS[head].split()))
    stats = DatasetStats.unknown(Vocabulary(tuple("abcdefgh"), VG150.predicates))
    system = new_system(cfg, stats, None, CPU).train(training)

    network, state = system.network, getattr(reference_heads, head)(under("w/", case))
    network.head.load_state_dict({name: state[name] for name in network.head.state_dict()})
    if "freq_bias.obj_baseline.weight" in state:
        network.fusion.load_state_dict({"frequency_bias": state["freq_bias.obj_baseline.weight"]})
    pairs, union_features = pairs_of(case, training)
    network._objects = lambda *_: objects_of(case, task, training)
    network.training_pairs = network.inference_pairs = lambda *_: pairs
    network.object_features, network.union_features = Given(case["in/object_features"]), Given(union_features)
    network.classifier = None
    return system, under(f"out/{task}/{'train' if training else 'eval'}/", case)


@every_head
@both_tasks
@pytest.mark.parametrize("training", [False, True], ids=["eval", "train"])
def test_logits(head, task, training):
    system, expected = system_on_case(head, task, training)
    output = system.network(Batch(()))
    close(output.relations.predicate_logits, expected["logits"])
    close(output.head.object_logits, expected["object_logits"])


@every_head
@both_tasks
def test_losses_and_gradients(head, task):
    system, expected = system_on_case(head, task, True)
    losses = system(Batch(()), 2)
    close(losses, {LOSS_NAMES.get(name, name): value for name, value in under("loss/", expected).items()})

    sum(losses.values()).backward()
    network = system.network
    gradients = {name: getattr(network, name).features.grad for name in ("object_features", "union_features")}
    if head == "pe_net":
        gradients["rel_embed.weight"] = network.head.predicate_embedding.weight.grad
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
