"""The graph that people are shown, and its calibration, on cases worked by hand."""

import io
import json
from dataclasses import replace

import networkx
import numpy as np
import pytest

from maskrcnn_benchmark.evaluation.calibrating import Calibrator
from maskrcnn_benchmark.structures.annotations import ImageRecord
from maskrcnn_benchmark.structures.calibration import UNCALIBRATED, Calibration
from maskrcnn_benchmark.structures.named_graph import NamedGraph
from maskrcnn_benchmark.structures.predicate_words import as_verb
from maskrcnn_benchmark.structures.prediction import Prediction
from maskrcnn_benchmark.structures.vocabulary import Vocabulary

PREDICATES = ("on", "riding", "next to", "wearing", "sitting on", "under")
PERSON, HORSE, ROAD = (30, 10, 60, 60), (20, 35, 80, 90), (0, 70, 99, 99)


def graph_of(objects, pairs, calibration=UNCALIBRATED):
    """`objects` are (name, score, box), and `pairs` maps two positions to their predicates' scores."""
    classes = tuple(dict.fromkeys(name for name, _, _ in objects))
    foreground = np.array([[scores.get(name, 0) for name in PREDICATES] for scores in pairs.values()]).reshape(-1, 6)
    prediction = Prediction(
        boxes=np.array([box for _, _, box in objects], np.float32).reshape(-1, 4),
        labels=np.array([classes.index(name) + 1 for name, _, _ in objects], np.int64),
        scores=np.array([score for _, score, _ in objects]),
        pairs=np.array(list(pairs), np.int64).reshape(-1, 2),
        predicate_scores=np.column_stack([1 - foreground.sum(1), foreground]),
    )
    return NamedGraph.of(prediction.ranked(), Vocabulary(classes, PREDICATES), (100, 100), calibration)


@pytest.mark.parametrize(
    ("scores", "predicate", "share"),
    [
        ({"on": 0.3, "riding": 0.2, "next to": 0.1}, "riding", 1 / 3),
        ({"on": 0.3, "riding": 0.13, "sitting on": 0.17}, "sitting on", 0.17 / 0.6),
        ({"on": 0.55, "riding": 0.05}, "on", 0.55 / 0.6),
        ({"next to": 0.35, "riding": 0.25}, "next to", 0.35 / 0.6),  # riding is no way of being next to
    ],
)
def test_a_pair_is_related_by_the_sum_of_its_predicates_and_named_by_a_precise_one(scores, predicate, share):
    [edge] = graph_of([("person", 0.9, PERSON), ("horse", 0.5, HORSE)], {(0, 1): scores}).likely().relations
    assert (edge.predicate, edge.score, edge.predicate_score) == (predicate, pytest.approx(0.27), pytest.approx(share))


def test_a_doubtful_pair_is_left_out_if_its_predicates_disagree():
    graph = graph_of([("a", 0.9, PERSON), ("b", 0.5, HORSE)], {(0, 1): {"on": 0.25, "under": 0.2, "next to": 0.15}})
    assert not graph.likely().relations and len(graph.likely(min_score=0.1).relations) == 1


def test_duplicates_go_and_confident_objects_stay_with_their_ids():
    objects = [
        ("cat", 0.01, (0, 0, 9, 9)),
        ("person", 0.45, (32, 12, 58, 40)),  # the upper half of the next
        ("person", 0.9, PERSON),
        ("cow", 0.5, (21, 35, 80, 90)),  # the next under another name
        ("horse", 0.8, HORSE),
        ("tree", 0.7, (85, 0, 99, 50)),
    ]
    pairs = {(2, 4): {"riding": 0.9}, (4, 2): {"under": 0.8}, (1, 4): {"riding": 0.9}, (2, 3): {"next to": 0.9}}
    likely = graph_of(objects, pairs).likely()
    assert likely.sentences() == ["person 2 is riding horse 4.", "There is tree 5."]
    assert likely.likely() == likely == NamedGraph.from_dict(likely.to_dict())
    assert graph_of(objects, pairs).likely(min_score=0.75).sentences() == ["There is person 2.", "There is horse 4."]

    file = io.BytesIO()
    networkx.write_graphml(likely.to_networkx(), file)
    saved = networkx.read_graphml(io.BytesIO(file.getvalue()), node_type=int)
    assert list(saved.edges(data="predicate")) == [(2, 4, "riding")]
    assert [saved.nodes[5][key] for key in ("name", "x1", "y1", "x2", "y2")] == ["tree", 85, 0, 99, 50]


def test_given_objects_and_a_probable_one_inside_another_stay():
    assert len(graph_of([("person", 0.9, PERSON), ("person", 0.8, (32, 12, 58, 40))], {}).likely().objects) == 2
    assert len(graph_of([("person", 1, PERSON)] * 2, {}).likely().objects) == 2


@pytest.mark.parametrize(("on_road", "count"), [(0.45, 1), (0.6, 2)])
def test_a_thing_has_one_place_unless_a_second_is_probable(on_road, count):
    objects = [("person", 1, PERSON), ("horse", 1, HORSE), ("road", 1, ROAD)]
    likely = graph_of(objects, {(0, 1): {"riding": 0.9}, (0, 2): {"on": on_road}}).likely()
    assert [edge.predicate for edge in likely.relations] == ["riding", "on"][:count]


@pytest.mark.parametrize(("of_specks", "expected"), [(0.45, ["riding"]), (0.99, ["riding", "next to"])])
def test_what_is_large_and_central_comes_first_and_needs_less(of_specks, expected):
    objects = [("person", 1, PERSON), ("horse", 1, HORSE), ("cup", 1, (0, 0, 3, 3)), ("cup", 1, (5, 0, 8, 3))]
    calibration = Calibration(least_relation=0.4, least_pair=0)
    likely = graph_of(objects, {(0, 1): {"riding": 0.3}, (2, 3): {"next to": of_specks}}, calibration).likely()
    assert [edge.predicate for edge in likely.relations] == expected


def test_graphs_without_objects_and_pairs_that_fit_no_predicate():
    assert graph_of([], {}).likely().sentences() == []
    assert not graph_of([("a", 1, PERSON), ("b", 1, HORSE)], {(0, 1): {}}).likely(min_score=0).relations


@pytest.mark.parametrize("seed", range(20))
def test_a_likely_graph_is_a_part_of_the_whole(seed):
    rng = np.random.default_rng(seed)
    corners = np.sort(rng.uniform(0, 99, (8, 2, 2)), axis=1).reshape(8, 4)
    objects = [(str(rng.integers(3)), rng.random(), box) for box in corners]
    pairs = {
        (first, second): dict(zip(PREDICATES, rng.dirichlet([0.3] * 7), strict=False))
        for first in range(8)
        for second in range(8)
        if first != second
    }
    whole = graph_of(objects, pairs)
    calibrated = replace(whole, calibration=Calibration(pair_shift=-1, least_relation=0.03, least_pair=0.1))
    for graph in (calibrated, calibrated.likely()):
        assert NamedGraph.from_dict(json.loads(json.dumps(graph.to_dict()))).likely() == calibrated.likely()
    edge_ids = [key for _, _, key in whole.to_networkx().edges(keys=True)]
    assert len(set(edge_ids)) == len(pairs)
    for min_score in (None, 0.2):
        likely = whole.likely(min_score)
        assert all(replace(node, score=0) == replace(whole.objects[node.id], score=0) for node in likely.objects)
        ends = [(likely.objects[edge.subject].id, likely.objects[edge.object].id) for edge in likely.relations]
        assert len({frozenset(pair) for pair in ends}) == len(ends)
        for (first, second), edge in zip(ends, likely.relations, strict=True):
            chance = objects[first][1] * objects[second][1] * sum(pairs[first, second].values())
            assert edge.score == pytest.approx(chance, abs=1e-6) and edge.score >= (min_score or 0.05)


def test_predicates_in_sentences():
    names = ["has", "on", "parked_on", "riding", "taller than", "wear", "feed", "cover", "trägt"]
    verbs = ["has", "is on", "is parked on", "is riding", "is taller than", "wear", "feed", "cover", "trägt"]
    assert [as_verb(name) for name in names] == verbs


def fitted(chance_of_object, chance_of_pair, images=1000):
    """The calibration for a model whose objects and pairs are annotated with these functions of their scores."""
    rng, calibrator = np.random.default_rng(0), Calibrator()
    boxes = np.array([[20 * row, 0, 20 * row + 9, 9] for row in range(8)], np.float32)
    pairs = np.arange(8).reshape(4, 2)
    for _ in range(images):
        scores, of_pairs = rng.uniform(0.02, 0.98, 8), rng.uniform(0.02, 0.98, 4)
        is_object = rng.random(8) < chance_of_object(scores)
        is_related = rng.random(4) < chance_of_pair(of_pairs)
        relations = np.column_stack([pairs, np.ones(4, np.int64)])[is_related & is_object[pairs].all(1)]
        record = ImageRecord("a", 200, 10, boxes, np.where(is_object, 1, 2), relations)
        predicate_scores = np.column_stack([1 - of_pairs, of_pairs / 2, of_pairs / 2])
        calibrator.add(record, Prediction(boxes, np.ones(8, np.int64), scores, pairs, predicate_scores))
    return calibrator.fit()


def test_calibration_finds_how_often_a_score_is_right():
    """Objects have three times the odds that their scores say, and pairs a quarter."""
    calibration = fitted(lambda score: 3 * score / (1 + 2 * score), lambda score: score / (4 - 3 * score))
    assert calibration.of_objects(np.array([0.25, 0.5, 1])) == pytest.approx([0.5, 0.75, 1], abs=0.02)
    assert calibration.of_pairs(np.array([[0.5], [0.8]])) == pytest.approx([0.2, 0.5], abs=0.04)
    assert calibration.objects_power == pytest.approx(1, abs=0.15) and calibration.images == 1000


def test_a_faultless_model_shows_what_is_more_likely_than_not_and_a_useless_one_nothing():
    faultless = fitted(lambda score: 1, lambda score: score > 0.1, images=100)
    assert faultless.least_pair == faultless.least_object == 0.5
    low, high = faultless.of_pairs(np.array([[0.05], [0.2]]))
    assert low < faultless.least_pair < high
    useless = fitted(lambda score: 1, lambda score: 0, images=100)
    assert useless.of_pairs(np.array([[0.9]])) < useless.least_pair
