"""From photographs to graphs, by the command and from Python."""

import csv
import itertools
import json

import numpy as np
import pytest
import torch
from helpers import DETECTIONS, NO_PIXELS, ODD_NAMES, TASKS, edited, read, refusal, sgg, tiny, write
from matplotlib.text import Text
from models import built, inference_output, predicted
from PIL import Image

from maskrcnn_benchmark import InputError, NamedGraph, Predictor
from maskrcnn_benchmark.drawing.figures import encoded
from maskrcnn_benchmark.drawing.graphs import draw_graph
from maskrcnn_benchmark.inference.entries import Entry, merged
from maskrcnn_benchmark.structures.named_graph import Relation, SceneObject

pytestmark = pytest.mark.xdist_group("predict")


@pytest.fixture(scope="module")
def models(shapes, tmp_path_factory):
    """The data set that they were trained on is gone."""
    root = tmp_path_factory.mktemp("models")

    def rename(content):
        content["object_classes"][:5] = content["predicate_classes"][:5] = ODD_NAMES

    data = ["DATASETS.TRAIN", edited(shapes / "shapes/train.json", root / "train.json", rename)]
    sgg("train", "--skip-test", *tiny(shapes, root / "detector", *data, "MODEL.RELATION_ON", False))
    for task, settings in TASKS.items():
        detector = ["MODEL.PRETRAINED_DETECTOR_CKPT", root / "detector"]
        sgg("train", "--skip-test", *tiny(shapes, root / task, *data, *settings, *detector))
    sgg("train", "--skip-test", *tiny(shapes, root / "untrained_predcls", *data))
    sgg("train", "--skip-test", *tiny(shapes, root / "untrained_sgdet", *data, *TASKS["sgdet"]))
    sgg("train", "--skip-test", *tiny(shapes, root / "boxes", *data, *NO_PIXELS))
    (root / "train.json").unlink()
    return root


@pytest.fixture(scope="module")
def photo(shapes):
    return Image.open(shapes / "shapes" / read(shapes / "shapes/test.json")["images"][0]["file"]).resize((300, 180))


def predict(weights, given, output, *more):
    return ["predict", "--weights", weights, "--input", given, "--output", output, *more]


def test_a_folder_as_people_have_it(models, photo, tmp_path):
    folder, output = tmp_path / "my photos", tmp_path / "out"
    folder.mkdir()
    turned = Image.Exif()
    turned[0x0112] = 6
    photo.rotate(90, expand=True).save(folder / "turned.png", exif=turned)
    photo.save(folder / "=plain.png")
    for mode, name in {"RGBA": "alpha.png", "L": "grey.JPG", "CMYK": "grey.jpeg", "P": "palette.gif"}.items():
        photo.convert(mode).save(folder / name)
    Image.fromarray(np.array(photo.convert("L")).astype(np.uint16) * 257).save(folder / "deep.png")
    (folder / "cut.jpg").write_bytes((folder / "grey.JPG").read_bytes()[:1500])
    for stray in (".DS_Store", "._grey.JPG", "notes.txt", "paper.pdf"):
        (folder / stray).write_text("not an image")

    message = refusal(*predict(models / "sgdet", folder, output, "--top-k", 5, "--draw", 3, "--all-triplets"))
    assert "1 of the files could not be read" in message and "cut.jpg" in message
    graphs = read(output / "predictions.json")
    assert set(graphs) == {"=plain.png", "turned.png", "alpha.png", "grey.JPG", "grey.jpeg", "palette.gif", "deep.png"}
    scores = {name: pytest.approx(graph["bbox_scores"], abs=1e-6) for name, graph in graphs.items()}
    assert scores["turned.png"] == graphs["=plain.png"]["bbox_scores"] == scores["alpha.png"]
    assert scores["deep.png"] != graphs["=plain.png"]["bbox_scores"]
    boxes = np.array(graphs["turned.png"]["bbox"])
    assert len(graphs["turned.png"]["rel_pairs"]) == 5 and boxes[:, 2].max() < 300 and boxes[:, 3].max() < 180

    with (output / "triplets.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert not any(cell.startswith("=") for row in rows for cell in row.values())
    assert len({Image.open(output / row["picture"]).filename for row in rows}) == 7
    first, graph, names = rows[0], graphs["=plain.png"], read(output / "classes.json")
    subject, object_ = graph["rel_pairs"][0]
    assert first["image"] == "'=plain.png"
    assert first["predicate"].lstrip("'") == names["predicate_classes"][graph["rel_labels"][0] - 1]
    assert first["object"].lstrip("'") == names["object_classes"][graph["bbox_labels"][object_] - 1]
    expected = graph["rel_scores"][0] * graph["bbox_scores"][subject] * graph["bbox_scores"][object_]
    assert float(first["score"]) == pytest.approx(expected, rel=1e-3)


def test_real_photographs(models, real_data, tmp_path):
    sgg(*predict(models / "sgdet", real_data / "samples/photos", tmp_path))
    assert len(read(tmp_path / "predictions.json")) == len(list(tmp_path.glob("pictures/*.jpg"))) == 3


def test_python_gives_what_the_command_does(models, photo, tmp_path):
    photo.save(tmp_path / "a.png")
    sgg(*predict(models / "sgdet", tmp_path / "a.png", tmp_path, "--features", "--no-pictures"))
    written, features = read(tmp_path / "predictions.json")["a.png"], np.load(tmp_path / "features/a.npz")
    predictor = Predictor(models / "sgdet", overrides={"MODEL.DEVICE": "cpu"})
    graph = predictor(tmp_path / "a.png", features=True)
    assert (
        graph
        == predictor(photo)
        == predictor(np.array(photo))
        == NamedGraph.from_dict(json.loads(json.dumps(graph.to_dict())))
    )
    assert [list(thing.box) for thing in graph.objects] == written["bbox"]
    assert [[relation.subject, relation.object] for relation in graph.relations] == written["rel_pairs"]
    assert np.array_equal(graph.object_features, features["objects"]) and len(features["objects"]) == len(graph.objects)
    assert np.array_equal(graph.pair_features, features["pairs"])
    network, best = graph.to_networkx(), graph.relations[0]
    assert network.number_of_edges() == len(graph.relations) and len(network) == len(graph.objects)
    assert (
        network.nodes[best.subject]["name"],
        network[best.subject][best.object][0]["predicate"],
    ) == graph.triplets()[0][:2]
    predictor.draw(graph, photo, tmp_path / "graph.pdf")
    assert (tmp_path / "graph.pdf").read_bytes().startswith(b"%PDF")


def test_each_row_of_features_belongs_to_its_item(shapes):
    whole, _, batch = built(shapes, *NO_PIXELS, "RH.PREDICT_USE_BIAS", False)
    with torch.no_grad():
        graph = predicted(whole, batch, with_features=True)[1].top(5)
        scores = whole.relation_model.head.classifier(torch.from_numpy(graph.pair_features)).softmax(1)
        object_features = inference_output(whole, batch).scene.object_features
    features_by_image = object_features.split([len(sample.boxes) for sample in batch.samples])
    np.testing.assert_allclose(scores, graph.predicate_scores, atol=1e-6)
    np.testing.assert_array_equal(features_by_image[1], graph.object_features)


def test_models_that_are_given_boxes(models, photo, tmp_path):
    photo.save(tmp_path / "a.png")
    assert "its detector supplies the boxes" in sgg(*predict(models / "predcls", tmp_path / "a.png", tmp_path))
    assert read(tmp_path / "predictions.json")["a.png"]["rel_pairs"]
    assert "has no detector, so it needs boxes" in refusal(*predict(models / "boxes", tmp_path / "a.png", tmp_path))

    boxes = [[5, 5, 60, 70], [40, 30, 200, 150]]
    for name in TASKS:
        predictor = Predictor(models / name)
        alone = predictor(photo)
        graph = predictor(photo, boxes, ["<b>", "café"])
        np.testing.assert_allclose([thing.box for thing in graph.objects], boxes, atol=1e-3)
        assert len(graph.relations) == 2 and predictor(photo) == alone
        assert [thing.name for thing in graph.objects] == ["<b>", "café"]
    for arguments, cause in [
        ((photo, boxes), "needs `labels`"),
        ((photo, boxes, ["<b>", "cafe"]), "Did you mean café"),
        ((photo, boxes, ["<b>"]), "2 boxes but 1 labels"),
        ((photo, [[50, 50, 10, 10]], ["<b>"]), "ends before it starts"),
        ((np.array(photo) / 255,), "must be uint8"),
        ((np.array(photo).transpose(2, 0, 1),), r"\[3, 180, 300\]"),
        ((tmp_path / "absent.jpg",), "absent.jpg"),
    ]:
        with pytest.raises(InputError, match=cause):
            predictor(*arguments)


@pytest.mark.parametrize("model", ["untrained_predcls", "untrained_sgdet"])
def test_an_untrained_detector_is_refused(models, photo, tmp_path, model):
    photo.save(tmp_path / "a.png")
    listed = write(tmp_path / "list.json", {"images": [{"id": "a", "file": "a.png"}]})
    for given in (tmp_path / "a.png", listed):
        assert "never trained" in refusal(*predict(models / model, given, tmp_path / "out"))
    custom = ["TEST.CUSTUM_EVAL", True, "TEST.CUSTUM_PATH", tmp_path, "DETECTED_SGG_DIR", tmp_path / "out"]
    assert "never trained" in refusal("test", "--config-file", models / model / "config.yml", *custom)
    with pytest.raises(InputError, match="never trained"):
        Predictor(models / model)(photo)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("task", ["sgcls", "sgdet"])
@pytest.mark.parametrize("head", ["MotifPredictor", "VCTreePredictor", "IMPPredictor", "BGNNPredictor"])
def test_given_labels_and_scores_are_kept(shapes, photo, tmp_path, head, task):
    detections = DETECTIONS if task == "sgdet" else []
    sgg("train", "--skip-test", *tiny(shapes, tmp_path, *NO_PIXELS, *TASKS[task], *detections, "RH.PREDICTOR", head))
    predictor = Predictor(tmp_path)
    first, second = predictor.vocabulary.objects[:2]
    boxes = [[5, 5, 60, 70], [5, 5, 60, 71], [40, 30, 200, 150]]  # late NMS would rename one of the first two
    graph = predictor(photo, boxes, [first, first, second], scores=[0.5, 0.25, 1])
    assert [(thing.name, thing.score) for thing in graph.objects] == [(first, 0.5), (first, 0.25), (second, 1)]
    for relation in graph.relations:
        object_scores = graph.objects[relation.subject].score * graph.objects[relation.object].score
        assert relation.score == pytest.approx(relation.predicate_score * object_scores)
    for scores, cause in [([0.5], "1 for 3 labels"), ([50, 25, 100], "between 0 and 1")]:
        with pytest.raises(InputError, match=cause):
            predictor(photo, boxes, [first, first, second], scores=scores)


def test_listed_detections_on_bare_images(shapes, photo, tmp_path):
    sgg("train", "--skip-test", *tiny(shapes, tmp_path / "run", *NO_PIXELS, *TASKS["sgdet"], *DETECTIONS))
    photo.save(tmp_path / "a.png")
    found = [{"image_id": "a.png", "category_id": n, "bbox": [9 * n, 5, 40, 40], "score": 0.9} for n in (1, 2)]
    (tmp_path / "found.json").write_text(json.dumps(found))
    sgg(*predict(tmp_path / "run", tmp_path / "a.png", tmp_path, "DATASETS.DETECTIONS", tmp_path / "found.json"))
    assert len(read(tmp_path / "predictions.json")["a.png"]["rel_pairs"]) == 2


def test_inputs_are_never_overwritten(models, shapes, tmp_path):
    write(tmp_path / "predictions.json", {"images": [{"id": 1, "width": 9, "height": 9}]})
    assert "would be overwritten" in refusal(*predict(models / "sgdet", tmp_path / "predictions.json", tmp_path))
    sgg(*predict(models / "sgdet", shapes / "shapes/images/val_0000.png", tmp_path / "first"))
    for drawings in ("pictures", "pictures/val_0000.jpg"):
        refusal(*predict(models / "sgdet", tmp_path / "first" / drawings, tmp_path / "first", "--no-pictures"))
    assert (tmp_path / "first/pictures/val_0000.jpg").exists()
    assert "holds no image" in refusal(*predict(models / "sgdet", tmp_path, tmp_path / "out"))
    ids = ["../../a", "a.jpg", "A.png", "b/c", "b_c", "x" * 300, ".", "a~1"]
    stems = [entry.stem for entry in merged([], [Entry(name, name, False) for name in ids]).values()]
    assert len({stem.casefold() for stem in stems}) == 8
    assert not any("/" in stem or stem.startswith(".") or len(stem) > 70 for stem in stems)


def test_upstreams_custom_evaluation(models, photo, tmp_path):
    photo.save(tmp_path / "a.png")
    custom = ["TEST.CUSTUM_EVAL", True, "TEST.CUSTUM_PATH", tmp_path, "DETECTED_SGG_DIR", tmp_path / "out"]
    sgg("test", "--config-file", models / "sgdet/config.yml", *custom)
    info = read(tmp_path / "out/custom_data_info.json")
    [(key, custom)] = read(tmp_path / "out/custom_prediction.json").items()
    assert key == "0" and info["idx_to_files"] == [str(tmp_path / "a.png")]
    assert all(custom[name] == sorted(custom[name], reverse=True) for name in ("bbox_scores", "rel_scores"))

    graph = Predictor(models / "sgdet")(photo, top_k=1000)
    names = [info["ind_to_classes"][label] for label in custom["bbox_labels"]]
    rows = zip(custom["rel_pairs"], custom["rel_labels"], strict=True)
    triplets = [(names[s], info["ind_to_predicates"][p], names[o]) for (s, o), p in rows]
    assert sorted(triplets) == sorted(triplet[:3] for triplet in graph.triplets())
    resized = np.array(max(graph.objects, key=lambda thing: thing.score).box) * ([128 / 300, 77 / 180] * 2)
    np.testing.assert_allclose(custom["bbox"][0], resized, rtol=0.02)


@pytest.mark.parametrize(("objects", "size"), [(40, (500, 375)), (21, (60, 900)), (7, (500, 375))])
def test_no_label_covers_another_even_where_all_boxes_coincide(objects, size):
    names = [*ODD_NAMES, "traffic light", "skateboard"]
    things = tuple(SceneObject(names[n % 7], 1, (20, 20, 50, 60)) for n in range(objects))
    pairs = {40: [(n, n + 20) for n in range(20)], 21: [(0, n) for n in range(1, 21)]}
    pairs = pairs.get(objects, list(itertools.permutations(range(7), 2))[:20])
    figure = draw_graph(NamedGraph(*size, things, tuple(Relation(s, "in the front of", o, 1, 1) for s, o in pairs)))
    encoded(figure)
    labels = [text.get_bbox_patch().get_window_extent() for axes in figure.axes for text in axes.texts]
    assert len(labels) == 2 * objects + 20
    assert not any(first.overlaps(second) for first, second in itertools.combinations(labels, 2))
    assert all(figure.bbox.contains(*corner) for label in labels for corner in label.corners())
    assert not any(text.get_parse_math() for text in figure.findobj(Text) if "$" in text.get_text())
