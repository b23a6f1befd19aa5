"""What the ready model makes of opposites in geometry, and of negation."""

import numpy as np
import pytest
from helpers import read, refusal, sgg, write

from maskrcnn_benchmark import InputError, Predictor
from maskrcnn_benchmark.modeling.heads.shared.geometric_predicates import Meaning, meaning_of

CHECKED = {"MODEL.ROI_RELATION_HEAD.LIGHT.CHECK_GEOMETRY": True}
AS_ARGUMENTS = [word for setting in CHECKED.items() for word in setting]

BLANK = np.zeros((512, 400, 3), np.uint8)
PERSON = [20, 10, 150, 500]
ON_THE_GROUND = [300, 460, 350, 505]
ON_THE_HEAD = [60, 10, 110, 55]
MIXED = ["wearing", "bigger than", "smaller than"]


def statements(graph):
    return {triplet[:3] for triplet in graph.triplets()}


def person_and_helmet(folder, predicates):
    image = {"id": "a", "width": 400, "height": 512, "boxes": [PERSON, ON_THE_GROUND], "labels": [1, 2]}
    content = {"object_classes": ["person", "helmet"], "predicate_classes": predicates, "images": [image]}
    data = write(folder / "data.json", content)
    predcls = ["RH.USE_GT_BOX", True, "RH.USE_GT_OBJECT_LABEL", True]
    return ["predict", "--input", data, "--output", folder / "out", "--no-pictures", *predcls, *AS_ARGUMENTS]


def test_a_person_is_bigger_than_a_helmet(tmp_path):
    predictor = Predictor(predicates=["bigger than", "smaller than"], overrides=CHECKED)
    graph = predictor(BLANK, [PERSON, ON_THE_GROUND], ["person", "helmet"])
    assert statements(graph) == {("person", "bigger than", "helmet"), ("helmet", "smaller than", "person")}

    sgg(*person_and_helmet(tmp_path, ["bigger than", "smaller than"]))
    found = read(tmp_path / "out/predictions.json")["a"]
    assert sorted(zip(found["rel_pairs"], found["rel_labels"], strict=True)) == [([0, 1], 1), ([1, 0], 2)]


def test_a_comparison_gives_way_to_a_likely_predicate_only():
    predictor = Predictor(predicates=MIXED, overrides=CHECKED)
    worn, dropped = (predictor(BLANK, [PERSON, box], ["person", "helmet"]) for box in (ON_THE_HEAD, ON_THE_GROUND))
    assert worn.triplets()[0][:3] == ("person", "wearing", "helmet")
    assert statements(dropped) == {("person", "bigger than", "helmet"), ("helmet", "smaller than", "person")}


def test_the_sky_can_be_below_a_shoe():
    predictor = Predictor(predicates=["above", "below"], classes=["sky", "shoe"], overrides=CHECKED)
    graph = predictor(BLANK, [[0, 300, 399, 511], [180, 20, 230, 60]], ["sky", "shoe"])
    assert statements(graph) == {("sky", "below", "shoe"), ("shoe", "above", "sky")}


def test_other_predicates_stay_as_they_were_learned():
    scene = (BLANK, [PERSON, ON_THE_HEAD, ON_THE_GROUND], ["person", "helmet", "ball"])
    names = ["on", "in", "has", "on top of", "left on"]
    unchecked = Predictor(predicates=names, overrides=dict.fromkeys(CHECKED, False))
    assert Predictor(predicates=names, overrides=CHECKED)(*scene) == unchecked(*scene)


def drawn(kind, rng):
    """Two boxes, of which the first is plainly `kind` the second."""
    while True:
        a, b = (np.sort(rng.uniform(0, 399, (2, 2)), 0).ravel() for _ in range(2))
        (a_width, a_height), (b_width, b_height) = a[2:] - a[:2], b[2:] - b[:2]
        holds = {
            "left of": a[2] < b[0],
            "above": a[3] < b[1],
            "bigger than": a_width * a_height > 1.5 * b_width * b_height,
            "taller than": a_height > 1.2 * b_height,
            "wider than": a_width > 1.2 * b_width,
            "inside": (a[:2] > b[:2]).all() and (a[2:] < b[2:]).all(),
        }
        if holds[kind] and min(a_width, a_height, b_width, b_height) > 8:
            return [a.tolist(), b.tolist()]


@pytest.mark.parametrize(
    ("name", "opposite"),
    [
        ("left of", "right of"),
        ("above", "below"),
        ("bigger than", "smaller than"),
        ("taller than", "shorter than"),
        ("wider than", "narrower than"),
        ("inside", "around"),
    ],
)
def test_opposites_follow_random_boxes_of_random_classes(name, opposite):
    rng = np.random.default_rng(0)
    predictor = Predictor(predicates=[name, opposite], overrides=CHECKED)
    is_right = []
    for _ in range(100):
        graph = predictor(BLANK, drawn(name, rng), rng.choice(predictor.vocabulary.objects, 2).tolist())
        is_right.append({edge.subject: edge.predicate for edge in graph.relations} == {0: name, 1: opposite})
    assert np.mean(is_right) >= 0.95


def test_a_pair_that_fits_neither_opposite_comes_last_with_no_score():
    predictor = Predictor(predicates=["inside", "around"], overrides=CHECKED)
    graph = predictor(BLANK, [PERSON, ON_THE_HEAD, ON_THE_GROUND], ["bottle", "car", "bowl"])
    scored = {triplet[:3] for triplet in graph.triplets()[:2] if triplet[3] > 0}
    assert scored == {("car", "inside", "bottle"), ("bottle", "around", "car")}
    assert [edge.score for edge in graph.relations[2:]] == [0] * 4


@pytest.mark.parametrize(
    ("meaning", "names"),
    [
        (Meaning.LEFT, "left, to the left of, on the left of, is_left_of, LEFT OF, leftOf, on the left-hand side of"),
        (Meaning.RIGHT, "Right, is to the right of, standing to the right of, right-of"),
        (Meaning.ABOVE, "over, is above, higher than, flying above, directly above"),
        (Meaning.BELOW, "under, beneath, underneath, sit under, lower than, is located below"),
        (Meaning.BIGGER, "larger than, is bigger than, bigger, much larger than"),
        (Meaning.INSIDE, "within, inside of, is contained in, surrounded by"),
        (Meaning.AROUND, "surrounding, surrounds, contains, contain, encloses"),
        (Meaning.NOTHING, "on, in, has, left on, right behind, turning left, looking over, standing around, not above"),
    ],
)
def test_ways_of_writing_them(meaning, names):
    assert {name: meaning_of(name) for name in names.split(", ")} == dict.fromkeys(names.split(", "), meaning)


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        ("predicates", ["not wearing", "isn't on", "isnt near", "never touches", "has no", "without"]),
        ("predicates", ["NOT_ON", "notHolding", "non-adjacent to", "cannot see", "doesn\u2019t hold"]),
        ("classes", ["no hat", "NO-Hardhat", "without helmet", "person w/o mask", "non-smoker", "no sign"]),
        ("classes", ["pole without sign", "street with no stop sign", "no parking sign without pole"]),
    ],
)
def test_negated_names_are_refused(kind, names):
    with pytest.raises(InputError, match=r"does not understand negation.*train a model") as error:
        Predictor(**{kind: ["wearing", *names]})
    assert [name for name in names if repr(name) not in str(error.value)] == []


def test_the_command_refuses_them_too(tmp_path):
    assert "opposites: 'not wearing'." in refusal(*person_and_helmet(tmp_path, ["wearing", "not wearing"]))


def test_names_that_only_look_negated_pass():
    classes = ("no parking sign", "red no-entry sign", "do not enter sign", "knot", "notebook", "nose", "piano")
    classes += ("cannon", "donut", "plant", "No. 2 pencil", "forget-me-not", "non-stick pan")
    predicates = ("north of", "knotted to", "noticing", "with")
    vocabulary = Predictor(classes=classes, predicates=predicates).vocabulary
    assert (vocabulary.objects, vocabulary.predicates) == (classes, predicates)
