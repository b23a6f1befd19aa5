"""Relation NMS: by hand, against its definition, and through the commands."""

import itertools
import time
import tracemalloc

import numpy as np
import pytest
from helpers import NO_PIXELS, TASKS, edited, metrics, read, sgg, tiny, write

from maskrcnn_benchmark import Predictor
from maskrcnn_benchmark.modeling.relation.relation_nms import relation_nms
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.prediction import Prediction

NMS = ["TEST.RELATION.RELATION_NMS", True]


def prediction_of(boxes, labels, pairs, foreground, scores=None):
    predicate_scores = np.pad(np.array(foreground, np.float32), ((0, 0), (1, 0)), constant_values=0.9)
    scores = np.ones(len(boxes)) if scores is None else np.array(scores)
    return Prediction(np.array(boxes, np.float32), np.array(labels), scores, np.array(pairs), predicate_scores)


def triplets(prediction):
    return [
        (*pair, row[1:].argmax() + 1)
        for pair, row in zip(prediction.pairs.tolist(), prediction.predicate_scores, strict=True)
    ]


def by_definition(prediction):
    """Each pair's predicate, found with a table of all conflicts."""
    overlapping = box_ops.iou(prediction.boxes[:, None], prediction.boxes[None]) >= 0.6
    alike = overlapping & (prediction.labels[:, None] == prediction.labels)
    subjects, objects = prediction.pairs.T
    conflicts = alike[subjects][:, subjects] & alike[objects][:, objects]
    remaining, given = prediction.predicate_scores[:, 1:].copy(), []
    while remaining.any():
        row, column = np.unravel_index(remaining.argmax(), remaining.shape)
        given.append((*prediction.pairs[row].tolist(), column + 1))
        remaining[conflicts[row], column] = 0
        remaining[row] = 0
    return given


def test_a_chain_of_conflicts_by_hand():
    """Boxes 0 and 1 have an IoU of 80 / 120, as have 1 and 2, while 0 and 2 have 60 / 140. Box 3 has another label."""
    boxes = [[0, 0, 9, 9], [2, 0, 11, 9], [4, 0, 13, 9], [0, 0, 9, 9], [50, 50, 59, 59]]
    foreground = [[0.5, 0.1, 0.05], [0.4, 0.3, 0.02], [0.35, 0.2, 0.01], [0.25, 0.1, 0.1]]
    prediction = prediction_of(boxes, [1, 1, 1, 2, 3], [[0, 4], [1, 4], [2, 4], [3, 4]], foreground, [0.5, 1, 1, 1, 1])
    result = relation_nms(prediction)
    # Only the second pair yields. Since it then does not have predicate 1, the third may.
    foreground[1][0] = 0
    np.testing.assert_allclose(result.predicate_scores, [[0.9, *row] for row in foreground], rtol=1e-6)
    assert triplets(result.ranked()) == [(2, 4, 1), (1, 4, 2), (0, 4, 1), (3, 4, 1)]
    assert prediction.predicate_scores[1, 1] == np.float32(0.4)


def test_a_pair_that_loses_every_predicate_is_dropped():
    boxes = [[0, 0, 9, 9]] * 3 + [[50, 50, 59, 59]]
    prediction = prediction_of(boxes, [1, 1, 1, 2], [[0, 3], [1, 3], [2, 3]], [[0.3, 0.1], [0.5, 0.4], [0.2, 0.15]])
    assert triplets(relation_nms(prediction)) == [(1, 3, 1), (2, 3, 2)]


@pytest.mark.parametrize("seed", range(20))
def test_it_gives_what_its_definition_does(seed):
    rng = np.random.default_rng(seed)
    corners = rng.integers(0, 4, (9, 2))
    pairs = rng.permutation(list(itertools.permutations(range(9), 2)))[:60]
    foreground = rng.integers(1, 30, (60, 5)) / 30  # with ties
    prediction = prediction_of(np.hstack([corners, corners + 9]), rng.integers(1, 3, 9), pairs, foreground)
    expected = sorted(by_definition(prediction))
    assert sorted(triplets(relation_nms(prediction))) == expected != sorted(triplets(prediction))


@pytest.mark.parametrize(("copies", "pairs_left"), [(2, 6320), (80, 50)])
def test_80_boxes_need_little_time_and_memory(copies, pairs_left):
    pairs = list(itertools.permutations(range(80), 2))
    foreground = np.random.default_rng(0).uniform(0.01, 1, (6320, 50))
    prediction = prediction_of([[0, 0, 9, 9]] * 80, np.arange(80) // copies, pairs, foreground)
    start = time.process_time()
    assert len(relation_nms(prediction).pairs) == pairs_left
    assert time.process_time() - start < 2
    tracemalloc.start()
    relation_nms(prediction)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6320 * 6320 / 4  # a table of conflicts would take a byte for every two pairs


@pytest.fixture(scope="module")
def doubled(shapes, tmp_path_factory):
    """The test set, with every box there twice."""

    def double(content):
        for image in content["images"]:
            image["boxes"], image["labels"] = image["boxes"] * 2, image["labels"] * 2

    return edited(shapes / "shapes/test.json", tmp_path_factory.mktemp("doubled") / "test.json", double)


def repeats(graph):
    """How many of a JSON graph's triplets have the boxes, labels and predicate of another."""
    objects = list(zip(map(tuple, graph["bbox"]), graph["bbox_labels"], strict=True))
    listed = zip(graph["rel_pairs"], graph["rel_labels"], strict=True)
    return len(graph["rel_pairs"]) - len({(objects[s], objects[o], predicate) for (s, o), predicate in listed})


@pytest.mark.parametrize("task", ["predcls", "sgcls"])
def test_stored_predictions_score_as_the_test_did(shapes, doubled, tmp_path, task):
    settings = [*NO_PIXELS, *TASKS[task], "DATASETS.TEST", doubled, "TEST.RELATION.SCORER.NAME", "mixture"]
    settings += ["SOLVER.MAX_ITER", 20]  # enough to get some labels right in SGCls
    sgg("train", *tiny(shapes, tmp_path / "plain", *settings))
    sgg("train", *tiny(shapes, tmp_path / "nms", *settings, *NMS))
    tested = metrics(tmp_path / "nms")
    assert tested != metrics(tmp_path / "plain")

    for name in ("plain", "nms"):
        output = ["--output", tmp_path / name / "graphs", "--no-pictures"]
        sgg("predict", "--weights", tmp_path / name, "--input", doubled, *output)
        graphs = read(tmp_path / name / "graphs/predictions.json")
        assert any(repeats(graph) for graph in graphs.values()) == (name == "plain")
    for file in ("inference/test/predictions.h5", "graphs/predictions.json"):
        output = tmp_path / f"{file.rpartition('.')[2]}_scores.json"
        predictions = ["--predictions", tmp_path / "nms" / file]
        sgg("score", "--ground-truth", doubled, *predictions, "--task", task, "--output", output)
        scored = read(output)["metrics"]
        assert all(scored[name] == tested[name] for name in ("R@20", "R@100", "mR@100", "ng-R@20", "ng-mR@100"))


def test_the_curve_and_the_predictor_use_it(shapes, doubled, tmp_path):
    run = tiny(shapes, tmp_path, *NO_PIXELS, "DATASETS.TEST", doubled, *NMS)
    sgg("train", *run)
    sgg("curve", *run)
    with_softmax = read(tmp_path / "curves/mixture.json")["traces"][-1]["points"][0]  # a = 0
    assert all(with_softmax[name] == metrics(tmp_path)[name] for name in ("R@100", "mR@100"))

    image, boxes = np.zeros((96, 128, 3), np.uint8), [[0, 0, 9, 9], [0, 0, 9, 9], [50, 50, 59, 59]]
    for is_on in (False, True):
        predictor = Predictor(tmp_path, overrides={NMS[0]: is_on})
        graph = predictor(image, boxes, [predictor.vocabulary.objects[label] for label in (0, 0, 1)], features=True)
        onto_third = [relation.predicate for relation in graph.relations if relation.object == 2]
        assert len(onto_third) == 2 and (onto_third[0] != onto_third[1]) == is_on
        assert len(graph.pair_features) == len(graph.relations)


def test_sgdet_with_each_box_detected_twice(shapes, tmp_path):
    """The labels are the detector's, and late NMS is turned down so that it leaves them alone."""
    detections = read(shapes / "shapes/detections.json")
    shifted = [entry | {"bbox": [entry["bbox"][0] + 1, *entry["bbox"][1:]]} for entry in detections]
    settings = [
        *NO_PIXELS,
        *TASKS["sgdet"],
        "DATASETS.DETECTIONS",
        write(tmp_path / "twice.json", detections + shifted),
    ]
    settings += ["RH.PREDICTOR", "FrequencyPredictor", "TEST.RELATION.LATER_NMS_PREDICTION_THRES", 1]
    sgg("train", *tiny(shapes, tmp_path / "plain", *settings))
    sgg("train", *tiny(shapes, tmp_path / "nms", *settings, *NMS))
    assert metrics(tmp_path / "nms")["mR@100"] > metrics(tmp_path / "plain")["mR@100"]
