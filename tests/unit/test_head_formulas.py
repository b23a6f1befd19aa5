"""The heads that have no reference outputs, against values worked by hand."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import NO_PIXELS, TASKS, read, refusal, sgg, tiny
from models import built, check_step, inference_output, predicted, training_output

from maskrcnn_benchmark.data.readers.word_vectors import read_word_vectors
from maskrcnn_benchmark.data.statistics import count_statistics
from maskrcnn_benchmark.modeling.heads import dt2, gps_net, graph_rcnn, kern, pe_net, reldn
from maskrcnn_benchmark.structures.annotations import ImageRecord, Split
from maskrcnn_benchmark.structures.objects import Objects, Pairs, Segments
from maskrcnn_benchmark.structures.vocabulary import Vocabulary

CPU = torch.device("cpu")
TWO_BOXES = [[0, 0, 9, 19], [10, 0, 29, 9]]


def objects_of(boxes, targets=None):
    boxes = torch.tensor(boxes).float()
    segments = Segments.of([len(boxes)], CPU)
    image_sizes = torch.full((len(boxes), 2), 100.0)
    return Objects(segments, boxes, image_sizes, logits=None, labels=None, scores=None, targets=targets)


def pairs_of(*pairs):
    return Pairs(Segments.of([len(pairs)], CPU), *torch.tensor(pairs).T)


@torch.no_grad()
def filled(module, weight, bias=0.0):
    for name, parameter in module.named_parameters():
        parameter.fill_(bias if name.endswith("bias") else weight)
    return module


def test_kerns_class_prior():
    def image(labels):
        boxes = np.zeros((len(labels), 4), np.float32)
        return ImageRecord(str(labels), 9, 9, boxes, np.array(labels), np.zeros((0, 3), int))

    split = Split.of(
        "", Vocabulary(("a", "b", "c"), ("p",)), [image([1, 1, 1, 2]), image([1]), image([1, 2]), image([1])]
    )
    assert count_statistics(split).co_occurrence().tolist() == [[0] * 4, [0, 0.25, 0.5, 0], [0, 1, 0, 0], [0] * 4]


def test_kerns_relation_graph():
    """Width 1 and all weights 1: both gates of a node are sigmoid(message + state)."""

    def after_a_step(state, message):
        gate = 1 / (1 + math.exp(-message - state))
        return (1 - gate) * state + gate * math.tanh(message + gate * state) + state

    graph = filled(kern.RelationGraph(1, 1), 1)
    nodes = graph(torch.tensor([[[1.0], [2]]]), torch.tensor([[[0.5]]]), torch.tensor([[0.25, 0.75]]))
    expected = [after_a_step(1, 0.5), after_a_step(2, 0.5), after_a_step(0.5, 0.75), after_a_step(0.5, 2.25)]
    assert nodes.flatten().tolist() == pytest.approx(expected)


def test_kern_in_chunks_gives_the_same_gradients(shapes, monkeypatch):
    model, batch, _ = built(shapes, *NO_PIXELS, "RH.PREDICTOR", "KERNPredictor")
    gradients = []
    for values in (1 << 25, 500):
        monkeypatch.setattr(kern, "_CHUNK_VALUES", values)
        check_step(model, batch)
        gradients.append([parameter.grad for parameter in model.parameters()])
    torch.testing.assert_close(*gradients)


def test_msdn_is_bgnn_with_tied_steps_and_full_confidence(shapes):
    msdn, _, batch = built(shapes, *NO_PIXELS, "RH.PREDICTOR", "MSDNPredictor")
    bgnn, _, _ = built(
        shapes, *NO_PIXELS, "RH.PREDICTOR", "BGNNPredictor", "RH.BGNN_MODULE.RELATION_CONFIDENCE_AWARE", 0
    )
    msdn_weights = msdn.weights()
    tied = {}
    for name, bgnn_weight in bgnn.weights().items():
        msdn_name = name.replace("steps.1", "steps.0").replace("steps.2", "steps.0")
        tied[name] = msdn_weights.get(msdn_name, bgnn_weight)
    bgnn.load_weights(tied)
    torch.testing.assert_close(*(inference_output(model, batch).relations.visual for model in (msdn, bgnn)))


@pytest.mark.parametrize(
    ("as_pysgg", "kept", "expected"),
    [
        # Object 0 is the object of the third pair alone, which also repeats its link to object 1.
        (True, [1, 1, 1], [1 + (3 + 15 + 30) / 3, 2 + (1 + 30 + 10) / 3, 4 + (1 + 20) / 3]),
        (False, [1, 1, 1], [1 + (8 / 3 + 15 + 30) / 3, 2 + (1 + 30 + 10) / 3, 4 + (1 + 20) / 3]),
        (True, [1, 1, 0], [1, 2 + (1 + 10) / 3, 4 + (1 + 20) / 3]),
        (False, [1, 1, 0], [1 + (3 + 15) / 3, 2 + (1 + 10) / 3, 4 + (1 + 20) / 3]),
        (True, [0, 0, 1], [1 + (2 + 30) / 3, 2, 4]),
    ],
)
def test_graph_rcnns_step(as_pysgg, kept, expected):
    """With no query, attention is a plain mean. Each map passes its input on."""
    layer = filled(graph_rcnn.GraphConvolution(1, 1, 1, 1, as_pysgg), 1)
    for collect in (layer.from_nodes, layer.to_subject, layer.to_object):
        filled(collect.query, 0)
    start = torch.tensor([[1.0], [2], [4]]), torch.tensor([[10.0], [20], [30]]), pairs_of((0, 1), (0, 2), (1, 0))
    nodes, edges = layer(*start, torch.tensor(kept).bool()[:, None], True)
    assert nodes.flatten().tolist() == pytest.approx(expected)
    assert edges.flatten().tolist() == [11.5, 22.5, 31.5]


@pytest.mark.parametrize(("head", "subtree"), [("MSDN", "MSDN"), ("AGRCNN", "GRCNN"), ("GPSNet", "GPSNET")])
@pytest.mark.parametrize("refined", [True, False])
def test_the_labels_by_which_a_graph_head_looks_freq_up(shapes, head, subtree, refined):
    options = ["RH.PREDICTOR", f"{head}Predictor", f"RH.{subtree}_MODULE.CLASSIFY_OBJECTS", True]
    if not refined:
        options += [f"RH.{subtree}_MODULE.FREQUENCY_LABELS", "detector"]
    model, _, batch = built(shapes, *NO_PIXELS, *TASKS["sgcls"], *options)
    with torch.no_grad():
        model.relation_model.classifier.bias[1] = 20  # the detector says class 1, and the head class 2
        model.relation_model.head.object_classifier.bias[2] = 20
        frequency = inference_output(model, batch).relations.frequency
    table = model.spec.stats.frequency_logits()
    assert not table[1, 1].equal(table[2, 2])
    assert frequency.mode(0).values.equal(table[2, 2] if refined else table[1, 1])


@pytest.mark.parametrize(
    ("head", "key"),
    [
        (["VCTreePredictor"], "RH.VCTREE.CLASS_PRIOR"),
        (["CausalAnalysisPredictor", "RH.CAUSAL.CONTEXT_LAYER", "vctree"], "RH.CAUSAL.CLASS_PRIOR"),
    ],
)
def test_a_trees_class_prior_starts_as_the_mean_unless_the_sum_is_asked_for(shapes, head, key):
    for options, reduce in (([], torch.mean), ([key, "sum"], torch.sum)):
        model, _, _ = built(shapes, *NO_PIXELS, "RH.PREDICTOR", *head, *options)
        one_way = reduce(model.spec.stats.frequency_logits(), 2)
        torch.testing.assert_close(
            model.relation_model.head.context.scorer.class_prior, (one_way + one_way.T).view(1, -1)
        )


def test_pairs_that_graph_rcnn_does_not_propose_score_nothing(shapes):
    model, _, batch = built(shapes, *NO_PIXELS, "RH.PREDICTOR", "AGRCNNPredictor", "RH.GRCNN_MODULE.PROPOSED_PAIRS", 4)
    with torch.no_grad():
        predictions = predicted(model, batch)
    assert [(prediction.best_triplet_scores() > 0).sum() for prediction in predictions] == [4, 4, 4]


def test_gps_nets_messages():
    """Object 0 attends to 1 and 2 as 1 : 3, and object 1 to 2 alone."""
    scores, values = torch.tensor([0, math.log(3), 5]), torch.tensor([[1.0], [10], [100]])
    messages = gps_net.directed_messages(scores, values, pairs_of((0, 1), (0, 2), (1, 2)))
    torch.testing.assert_close(messages, torch.tensor([[77.5, 0], [100, 0.25], [0, 10.75]]))


def test_gps_nets_node_priority():
    """The objects are in all, half, half and none of the relations."""
    objects = objects_of(TWO_BOXES * 2, torch.zeros(4).long())
    losses = gps_net.node_priority_losses(torch.zeros(4, 2), objects, torch.tensor([[0, 1], [2, 0]]), 4)
    half = 0.5 ** (math.log(2) / 16)
    assert (losses / math.log(2)).tolist() == pytest.approx([1, half, half, 0.25])


def test_gps_nets_softened_prior(shapes):
    model, training, batch = built(shapes, "RH.PREDICTOR", "GPSNetPredictor", "RH.GPSNET_MODULE.SOFTENED_PRIOR", 1)
    check_step(model, training)
    filled(model.relation_model.head.classifier, 0), filled(model.relation_model.head.prior_gate, 0)
    output = inference_output(model, batch).relations
    torch.testing.assert_close(output.predicate_logits, output.frequency.exp().log_softmax(1) / 2)


def test_reldns_contrastive_loss():
    """Set 0 gives 0.1 and set 3 gives 0. Sets 1 and 2 lack a kind, and the ignored pair counts as neither."""
    affinity = torch.tensor([0.9, 0.6, 0.5, 0.1, 0.2, 0.9, 0.9, 0.1])
    predicates, sets = torch.tensor([1, 2, 0, -1, 1, 0, 1, 0]), torch.tensor([0, 0, 0, 0, 1, 2, 3, 3])
    assert reldn.contrastive_loss(affinity, predicates, sets, 5, 0.2).item() == pytest.approx(0.1 / 2)


def test_box_codes():
    objects, pairs = objects_of(TWO_BOXES), pairs_of((0, 1))
    code = reldn.spatial_code(objects, pairs)[0]
    assert code[:6].tolist() == pytest.approx([1.5, -0.25, math.log(2), math.log(0.5), -0.75, 0.5])
    assert code[18:].tolist() == pytest.approx([0, 0, 0.09, 0.19, 0.02, 0.1, 0, 0.29, 0.09, 0.02])
    assert dt2.relative_geometry(objects, pairs)[0].tolist() == [1, 0, 2, -0.5, 0.5, 2, 1, 1]


def test_pe_nets_losses():
    losses = pe_net.prototype_losses(torch.eye(51))
    assert [loss.item() for loss in losses.values()] == pytest.approx([1 / 51, 7 - 2])
    prototypes = torch.tensor([[0.0], [1], [3]])
    assert pe_net.margin_losses(torch.full((2, 1), 2.0), prototypes, torch.tensor([0, 1])).tolist() == [4, 0]


@pytest.mark.parametrize("width", [200, 300])
def test_pe_net_warns_of_glove_at_another_width(shapes, tmp_path, width):
    classes = read(shapes / "shapes/train.json")
    names = classes["object_classes"] + classes["predicate_classes"]
    (tmp_path / f"glove.6B.{width}d.txt").write_text("".join(f"{name}{' 0.5' * width}\n" for name in names))
    settings = ["RH.PREDICTOR", "PrototypeEmbeddingNetwork", "GLOVE_DIR", tmp_path, "RH.EMBED_DIM", width]
    sgg("train", "--skip-test", *tiny(shapes, tmp_path / "run", *NO_PIXELS, *settings))
    assert ("reads GloVe at width 300" in (tmp_path / "run/log.txt").read_text()) == (width == 200)


def test_a_predicates_vector_is_the_mean_of_its_words(tmp_path):
    (tmp_path / "glove.6B.2d.txt").write_text("on 1 0\nparked 3 2\n")
    assert read_word_vectors(tmp_path, ["parked on", "On"], 2, phrases=True)[1:].tolist() == [[2, 1], [1, 0]]


def test_dt2_sees_only_its_boxes_and_has_no_background(shapes, tmp_path):
    model, training, batch = built(shapes, "RH.PREDICTOR", "DT2Predictor")
    assert training_output(model, training).pairs.targets.min() > 0
    sample = batch.samples[0]
    near = torch.zeros_like(sample.pixels)
    for x1, y1, x2, y2 in sample.boxes.astype(int):
        near[max(0, y1 - 2) : y2 + 3, max(0, x1 - 2) : x2 + 3] = 1
    outside, inside = (replace(sample, pixels=sample.pixels * mask) for mask in (near, 1 - near))
    same, outside, inside = (
        inference_output(model, replace(batch, samples=(variant,))).relations.predicate_logits
        for variant in (sample, outside, inside)
    )
    assert same.equal(outside) and not same.equal(inside) and not same.softmax(1)[:, 0].any()
    assert "reads pixels" in refusal("train", *tiny(shapes, tmp_path, *NO_PIXELS, "RH.PREDICTOR", "DT2Predictor"))
