"""Names that an encoder cannot tell apart, and names that are new to a model. The tiny encoder knows only a to z."""

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import metrics, photos, read, refusal, sgg, weights
from small_sets import data_set, run_on

from maskrcnn_benchmark import InputError, Predictor
from maskrcnn_benchmark.data.readers.word_vectors import read_word_vectors

pytestmark = pytest.mark.xdist_group("hub")

ENGLISH = ["push", "pull", "lift", "press"]
CHINESE = ["推", "拉", "举", "压"]
CLASSES = ["person", "box", "cart"]
OFFSETS = [(80, 0), (-80, 0), (0, -80), (0, 80)]
PREDICATE_VECTORS = "head.predicate_vectors.weight"
SCORER = "TEST.RELATION.SCORER.NAME"
LONGER = ["SOLVER.MAX_ITER", 150]  # a trained model first has to unlearn
BLANK = np.zeros((400, 400, 3), np.uint8)


def two_boxes(side, x=150.0):
    dx, dy = OFFSETS[side]
    return [[x, 150, x + 50, 200], [x + dx, 150 + dy, x + dx + 50, 200 + dy]]


def write_sides(folder, split, predicates, classes=CLASSES, sides=(0, 1, 2, 3)):
    """The predicate is the side on which the second box lies."""
    images = []
    for number, side in enumerate(sides * 4):
        boxes = two_boxes(side, 100 + 5 * number + (split == "test"))
        fields = {"boxes": boxes, "labels": [1, 2], "relations": [[0, 1, side + 1]]}
        images.append({"id": f"{split}{number}", "width": 400, "height": 400, **fields})
    return data_set(folder / f"{split}.json", images, {"object_classes": classes, "predicate_classes": predicates})


def light(folder, hub, *overrides):
    settings = ["RH.PREDICTOR", "LightPredictor", "RH.LIGHT.HIDDEN_DIM", 32, "RH.CONTEXT_DROPOUT_RATE", 0]
    settings += ["TEXT_ENCODER", hub / "text", "RH.EMBED_DIM", 16, "INPUT.HORIZONTAL_FLIP_PROB_TRAIN", 0]
    settings += ["SOLVER.OPTIMIZER", "AdamW", "SOLVER.IMS_PER_BATCH", 16, "SOLVER.BASE_LR", 0.0005]
    return run_on(folder, *settings, "SOLVER.SCHEDULE.TYPE", "WarmupCosineLR", "SOLVER.MAX_ITER", 60, *overrides)


def train(folder, hub, predicates, *overrides):
    write_sides(folder, "train", predicates)
    write_sides(folder, "test", predicates)
    return sgg("train", *light(folder, hub, *overrides))


def predicate_of(predictor, side, labels=("person", "box")):
    graph = predictor(BLANK, two_boxes(side), list(labels))
    return next(relation for relation in graph.relations if relation.subject == 0)


@pytest.fixture(scope="module")
def chinese(hub, tmp_path_factory):
    folder = tmp_path_factory.mktemp("chinese")
    assert "'推', '拉', '举', '压'. These get vectors of their own" in train(folder, hub, CHINESE)
    return folder / "run"


@pytest.fixture(scope="module")
def english(hub, tmp_path_factory):
    """It has seen push 12 times, and each of the others 4 times."""
    folder = tmp_path_factory.mktemp("english")
    write_sides(folder, "train", ENGLISH, sides=(0, 0, 0, 1, 2, 3))
    assert "of their own" not in sgg("train", "--skip-test", *light(folder, hub))
    return folder / "run"


@pytest.mark.parametrize(
    "predicates",
    [
        ["👉", "👈", "👆", "👇"],
        ["on", "On", "ON", "on_"],
        ["côté", "coté", "côte", "cote"],
        ["a" * 45 + name for name in ENGLISH],
    ],
    ids=["emoji", "case", "accents", "past the token limit"],
)
def test_names_that_the_encoder_confuses_are_learned(hub, predicates, tmp_path):
    train(tmp_path, hub, predicates)
    assert metrics(tmp_path / "run")["R@20"] == 1


def test_their_vectors_travel_with_the_model(chinese, tmp_path):
    assert metrics(chinese)["R@20"] == 1
    sgg("export", "--weights", chinese, "--output", tmp_path / "model")
    predictor = Predictor(tmp_path / "model", predicates=CHINESE[::-1], classes=["person", "crate"])
    assert [predicate_of(predictor, side, ["person", "crate"]).predicate for side in range(4)] == CHINESE


def test_fine_tuning_keeps_those_vectors_and_adds_more(chinese, hub, tmp_path):
    train(tmp_path, hub, ["推", "骑", "穿", "拉"], "MODEL.WEIGHT", chinese, *LONGER)
    assert torch.equal(weights(tmp_path / "run")[PREDICATE_VECTORS][[1, 4]], weights(chinese)[PREDICATE_VECTORS][1:3])
    assert metrics(tmp_path / "run")["R@20"] == 1


@pytest.mark.parametrize("predicates", [CHINESE, [*CHINESE[:3], "press"]], ids=["same names", "other names"])
def test_fine_tuning_parts_the_names_that_a_stored_model_has_as_one(chinese, hub, predicates, tmp_path):
    stored = torch.load(chinese / "model_final.pth", weights_only=True)
    stored["model"][PREDICATE_VECTORS][2:] = stored["model"][PREDICATE_VECTORS][1]
    torch.save(stored, tmp_path / "stored.pth")
    assert {predicate_of(Predictor(tmp_path / "stored.pth"), side).predicate for side in range(4)} == {"推"}
    train(tmp_path, hub, predicates, "MODEL.WEIGHT", tmp_path / "stored.pth", *LONGER)
    predictor = Predictor(tmp_path / "run")
    assert [predicate_of(predictor, side).predicate for side in range(4)] == predicates


@pytest.mark.parametrize(
    ("names", "refused"),
    [
        ({"predicates": ["骑", "穿", "push"]}, "'骑', '穿', and"),
        ({"predicates": ["push", "🏇"]}, "'🏇', and"),
        ({"predicates": ["push", "Push"]}, "'Push' and 'push' are one name"),
        ({"predicates": ["next to", "next_to"]}, "'next to' and 'next_to' are one name"),
        ({"classes": ["person", "a" * 45 + "x", "a" * 45 + "y"]}, "ax', 'aaa"),
    ],
)
def test_new_names_that_the_encoder_confuses_are_refused(english, names, refused):
    with pytest.raises(InputError, match=refused):
        Predictor(english, **names)


def test_such_names_in_a_test_set_are_refused_before_training(hub, tmp_path):
    write_sides(tmp_path, "train", ENGLISH)
    write_sides(tmp_path, "test", [*ENGLISH[:3], "压"])
    assert "'压'" in refusal("train", *light(tmp_path, hub))
    assert not list(tmp_path.glob("run/*.pth"))


def test_negated_names_are_learned_and_only_new_ones_refused(hub, tmp_path):
    train(tmp_path, hub, ["push", "not push", "lift", "never lift"])
    assert predicate_of(Predictor(tmp_path / "run", predicates=["push", "Not_push"]), 1).predicate == "Not_push"
    with pytest.raises(InputError, match=r"opposites: 'not lift'\."):
        Predictor(tmp_path / "run", predicates=["not push", "not lift"])


def test_the_check_of_geometry_changes_a_test_and_not_the_training(english, hub, tmp_path):
    """In this data "left of" says where the object lies, so the boxes contradict it and its opposite."""
    predicates = ["right of", "left of", "lift", "press"]
    check = "RH.LIGHT.CHECK_GEOMETRY"
    for name, is_on in (("plain", False), ("checked", True)):
        (tmp_path / name).mkdir()
        train(tmp_path / name, hub, predicates, "MODEL.WEIGHT", english, *LONGER, check, is_on)
    plain, checked = tmp_path / "plain/run", tmp_path / "checked/run"
    torch.testing.assert_close(weights(plain), weights(checked), rtol=0, atol=0)
    assert (metrics(plain)["R@20"], metrics(checked)["R@20"]) == (1, 0.5)


def test_that_check_travels_with_an_exported_model_and_its_onnx_graph(english, tmp_path):
    names = ["--predicates", "left of,right of", "RH.LIGHT.CHECK_GEOMETRY", True]
    sgg("export", "--weights", english, "--output", tmp_path, "--onnx", *names)
    relations = Predictor(tmp_path)(BLANK, two_boxes(0), ["person", "box"]).relations
    assert {edge.subject: edge.predicate for edge in relations} == {0: "left of", 1: "right of"}
    assert min(edge.score for edge in relations) >= 0.003 / 1.003 - 1e-6  # the least odds of a new name that holds

    objects = {"boxes": np.float32(two_boxes(0)), "labels": np.int64([1, 2]), "scores": np.float32([1, 1])}
    session = onnxruntime.InferenceSession(tmp_path / "relations.onnx")
    triplets, scores, *_ = session.run(None, {"image_size": np.float32([400, 400]), **objects})
    assert sorted(triplets.tolist()) == [[0, 1, 1], [1, 2, 0]]
    assert scores.tolist() == pytest.approx([edge.score for edge in relations], abs=1e-4)


def test_classes_that_an_open_detector_confuses_are_named(shapes, hub, tmp_path):
    content = read(shapes / "shapes/train.json")
    for image in content["images"]:
        image["file"] = str(shapes / "shapes" / image["file"])
    classes = [*content["object_classes"], "Disc"]
    data = data_set(tmp_path / "train.json", content["images"][:4], content, object_classes=classes)
    printed = sgg("train", "--skip-test", *photos(shapes, hub, tmp_path / "run", "DATASETS.TRAIN", data))
    assert "cannot find them all: 'disc', 'Disc'" in printed
    with pytest.raises(InputError, match="cannot find them all: 'Disc', 'disc'"):
        Predictor(tmp_path / "run", classes=["Disc", "disc"])(BLANK)


def test_names_that_glove_lacks_or_confuses(tmp_path):
    (tmp_path / "glove.6B.2d.txt").write_text("on 1 2\nnear 3 4\n")
    table = read_word_vectors(tmp_path, ["on", "骑 on", "坐 on", "On", "sort_of near"], 2, phrases=True)[1:]
    assert table[[0, 4]].tolist() == [[1, 2], [3, 4]] and len(table.unique(dim=0)) == 5
    assert len(read_word_vectors(tmp_path, CHINESE, 2, phrases=True)[1:].unique(dim=0)) == 4
    (tmp_path / "glove.6B.2d.txt").write_text("on,1,2\n")
    with pytest.raises(InputError, match="each line must be a word and 2 numbers"):
        read_word_vectors(tmp_path, ["on"], 2)


def test_a_fixed_table_of_glove_vectors_has_no_two_alike(shapes, tmp_path):
    """Both names take the vector of their longest word, and REACT never trains its table."""
    (tmp_path / "glove.6B.8d.txt").write_text("".join(f"{word}{' 0.5' * 8}\n" for word in ("tennis", "ball", "net")))
    content = read(shapes / "shapes/train.json")
    content["object_classes"][:2] = ["tennis ball", "tennis net"]
    for image in content["images"]:
        image["file"] = str(shapes / "shapes" / image["file"])
    data_set(tmp_path / "train.json", content["images"][:4], content)
    settings = ["RH.PREDICTOR", "REACTPlusPlusPredictor", "GLOVE_DIR", tmp_path, "SOLVER.MAX_ITER", 0]
    sgg("train", "--skip-test", *run_on(tmp_path, *settings, pixels=True))
    ball, net = weights(tmp_path / "run")["head.class_vectors.weight"][1:3]
    assert torch.cosine_similarity(ball, net, dim=0) < 0.9


def scores(run, output, scorer, predicates, classes=("person", "box")):
    """[R] of a box with another on its right, the background first."""
    image = {"id": "a", "width": 400, "height": 400, "boxes": two_boxes(0), "labels": [1, 2]}
    given = data_set(output / "given.json", [image], {"object_classes": classes, "predicate_classes": predicates})
    sgg("predict", "--weights", run, "--input", given, "--output", output / "out", "--no-pictures", SCORER, scorer)
    prediction = read(output / "out/predictions.json")["a"]
    return np.array(prediction["rel_all_scores"][prediction["rel_pairs"].index([0, 1])])


@pytest.mark.parametrize(
    ("predicates", "classes", "shares"),
    [
        (["push", "pull", "chase"], ["person", "box"], [12 / 24, 4 / 24, 8 / 24]),
        (["chase", "feed"], ["person", "box"], [1 / 2, 1 / 2]),
        (["push", "pull"], ["forklift", "pallet"], [3 / 4, 1 / 4]),
    ],
    ids=["a new predicate", "only new predicates", "only new classes"],
)
def test_scorers_take_a_new_predicate_as_an_average_one(english, predicates, classes, shares, tmp_path):
    plain, mixed, adjusted, by_image = (
        scores(english, tmp_path, scorer, predicates, classes)
        for scorer in ("softmax", "mixture", "logit_adjustment", "image_mixture")
    )
    shares = np.array(shares)
    np.testing.assert_allclose(mixed[1:], plain[1:] * (0.5 + 0.5 / (len(shares) * shares)), rtol=0.01, atol=2e-6)
    expected = plain / np.append(1, shares**0.3)
    np.testing.assert_allclose(adjusted, expected / expected.sum(), rtol=0.01, atol=2e-6)
    if "chase" in predicates:  # an image with about one relation has a worth of about 8 / 2 for recall
        column = 1 + predicates.index("chase")
        assert by_image[column] == pytest.approx(plain[column] * (0.5 * 4 + 0.5), rel=0.3)


@pytest.mark.parametrize(
    ("classes", "predicates"),
    [(["dog", "ball"], ENGLISH), (CLASSES, ["chase", "feed"]), (["dog", "ball"], ["chase", "push"])],
    ids=["fewer classes", "fewer predicates", "both"],
)
def test_training_validates_and_tests_on_fewer_names_that_are_new(hub, classes, predicates, tmp_path):
    write_sides(tmp_path, "train", ENGLISH)
    test = write_sides(tmp_path, "test", predicates, classes, sides=(0, 1))
    validation = ["DATASETS.VAL", test, "SOLVER.TO_VAL", True, "SOLVER.VAL_PERIOD", 15]
    sgg("train", *light(tmp_path, hub, *validation, "SOLVER.MAX_ITER", 30))
    after_training = metrics(tmp_path / "run")
    assert after_training["zR@20"] == after_training["R@20"]  # every triplet is unseen
    sgg("test", "--config-file", tmp_path / "run/config.yml")
    assert metrics(tmp_path / "run") == after_training
    assert sgg("report", tmp_path / "run", "--format", "csv", "--no-page").count("zR@") == 3
