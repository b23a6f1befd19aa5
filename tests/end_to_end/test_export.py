"""`sgg export`: the folder, and the ONNX graphs."""

import shutil
import sys

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import DETECTIONS, NO_PIXELS, SCR, TASKS, launch, metrics, photos, read, refusal, sgg, tiny, weights
from onnx_runs import assert_same_graph, run_onnx
from PIL import Image

from maskrcnn_benchmark import Predictor

pytestmark = pytest.mark.xdist_group("export")

SIZES = [(128, 128), (333, 97), (40, 260), (1200, 900)]


def picture(size):
    noise = np.random.default_rng(size).integers(0, 255, (6, 8, 3), np.uint8)
    return np.array(Image.fromarray(noise).resize(size, Image.Resampling.BICUBIC))


@pytest.fixture(scope="module")
def exported(shapes, hub, tmp_path_factory):
    """A run with both kinds of feature, SCR's fusion and the mixture scorer, and its export."""
    folder = tmp_path_factory.mktemp("exported")
    features = ["MODEL.HUB_DETECTOR.TOKENS", True, "MODEL.BACKBONE.CONV_BODY", f"timm/{hub}/vit"]
    settings = [*features, "MODEL.BACKBONE.IMAGE_SIZE", 64, *SCR, "TEST.RELATION.SCORER.NAME", "mixture"]
    sgg("train", *photos(shapes, hub, folder / "run", *settings, "SOLVER.BASE_LR", 0.0002))
    sgg("export", "--weights", folder / "run", "--output", folder / "model", "--onnx")
    return folder


@pytest.mark.parametrize(
    "settings",
    [
        [*TASKS["sgcls"], *SCR],
        [
            *NO_PIXELS,
            *TASKS["sgdet"],
            *DETECTIONS,
            "RH.PREDICTOR",
            "KERNPredictor",
            "TEST.RELATION.SCORER.NAME",
            "dlfe",
        ],
        [*NO_PIXELS, "RH.PREDICTOR", "VCTreePredictor", "RH.STAGES.NAME", "bpl_sa"],
        ["MODEL.RELATION_ON", False],
    ],
    ids=["motifs_scr", "kern_dlfe", "bpl_sa", "detector"],
)
def test_the_folder_predicts_and_tests_as_the_run_does(shapes, settings, tmp_path):
    run = tiny(shapes, tmp_path / "run", *settings)
    sgg("train", *run)
    sgg("export", "--weights", tmp_path / "run", "--output", tmp_path / "model")
    for file in (tmp_path / "model").iterdir():
        assert str(tmp_path.parent).encode() not in file.read_bytes()
    assert {"model.safetensors", "config.json", "README.md"} <= {file.name for file in (tmp_path / "model").iterdir()}
    size = sum(tensor.nbytes for tensor in weights(tmp_path / "run").values())
    assert (tmp_path / "model/model.safetensors").stat().st_size < size + 50_000

    for name in ("run", "model"):
        given = ["DATASETS.ROOT", shapes, *(DETECTIONS if DETECTIONS[0] in settings else [])]
        arguments = ["--input", shapes / "shapes/test.json", "--output", tmp_path / f"of_{name}", "--no-pictures"]
        sgg("predict", "--weights", tmp_path / name, *arguments, *given)
    assert read(tmp_path / "of_model/predictions.json") == read(tmp_path / "of_run/predictions.json")
    test = ["test", *run, "MODEL.WEIGHT", tmp_path / "model", "OUTPUT_DIR", tmp_path / "tested"]
    sgg(*test)
    assert metrics(tmp_path / "tested") == metrics(tmp_path / "run")
    assert "is also in the training set" in refusal(*test, "DATASETS.TEST", "shapes/train.json")


def test_the_folder_keeps_the_counts_that_its_scorer_reads(shapes, hub, tmp_path):
    sgg("train", "--skip-test", *photos(shapes, hub, tmp_path / "run", "TEST.RELATION.SCORER.NAME", "image_mixture"))
    export = ["export", "--weights", tmp_path / "run", "--output", tmp_path / "model"]
    assert "the scorer image_mixture cannot be exported to ONNX" in refusal(*export, "--onnx")
    sgg(*export)
    assert Predictor(tmp_path / "model")(picture(SIZES[1])) == Predictor(tmp_path / "run")(picture(SIZES[1]))


def test_the_folder_moves_with_its_local_networks(exported, hub, tmp_path):
    for file in (exported / "model").iterdir():
        assert file.is_dir() or not any(str(path).encode() in file.read_bytes() for path in (hub, sys.prefix))
    moved = shutil.copytree(exported / "model", tmp_path / "elsewhere")
    assert Predictor(moved)(picture(SIZES[1])) == Predictor(exported / "run")(picture(SIZES[1]))


@pytest.mark.parametrize("size", SIZES)
def test_onnx_gives_the_runs_triplets(exported, size):
    predictor = Predictor(exported / "run")
    graph = predictor(picture(size))
    assert len(graph.objects) == 8
    assert_same_graph(predictor, graph, *run_onnx(exported / "model", picture(size)))


@pytest.mark.parametrize("count", [0, 1, 2])
def test_onnx_with_few_objects(exported, count):
    limit = {"MODEL.ROI_HEADS.DETECTIONS_PER_IMG": count} if count else {"MODEL.ROI_HEADS.SCORE_THRESH": 1}
    predictor = Predictor(exported / "run", overrides=limit)
    graph = predictor(picture(SIZES[1]))
    assert len(graph.objects) == count
    assert_same_graph(predictor, graph, *run_onnx(exported / "model", picture(SIZES[1]), count))


@pytest.mark.parametrize(
    ("detector", "overrides", "count"),
    [
        ("owlv2", {"MODEL.ROI_HEADS.DETECTIONS_PER_IMG": 1}, 1),
        (
            "detr",
            {"MODEL.HUB_DETECTOR.CLASS_MAP": "[N/A=a, box=b, unicorn=c]", "TEST.RELATION.REQUIRE_OVERLAP": 1},
            None,
        ),
    ],
)
def test_onnx_of_other_detectors_and_names(shapes, hub, detector, overrides, count, tmp_path):
    sgg("train", "--skip-test", *photos(shapes, hub, tmp_path / "run"))
    overrides = overrides | {"MODEL.HUB_DETECTOR.NAME": hub / detector}
    names = ["--classes", "a", "b", "c", "disc", "--predicates", "over", "chasing"]
    words = [word for setting in overrides.items() for word in setting]
    command = ["export", "--weights", tmp_path / "run", "--output", tmp_path / "model", "--onnx", *names, *words]
    if torch.__version__ < "2.14":
        assert "needs torch 2.14 or newer" in refusal(*command)
        return
    sgg(*command)
    predictor = Predictor(tmp_path / "model")
    assert predictor.vocabulary.predicates == ("over", "chasing")
    for size in SIZES:
        graph = predictor(picture(size))
        assert len(graph.objects) == count or (count is None and graph.objects)
        assert_same_graph(predictor, graph, *run_onnx(tmp_path / "model", picture(size)))


def test_onnx_of_a_detector_that_finds_nothing(exported, tmp_path):
    sgg("export", "--weights", exported / "run", "--output", tmp_path, "--onnx", "MODEL.ROI_HEADS.SCORE_THRESH", 1)
    objects, triplets = run_onnx(tmp_path, picture(SIZES[1]))
    assert objects["boxes"].shape == (0, 4) and triplets == {}


def test_onnx_of_a_model_that_is_given_its_objects(shapes, tmp_path):
    sgg("train", "--skip-test", *tiny(shapes, tmp_path / "run", *NO_PIXELS, "RH.PREDICTOR", "LightPredictor"))
    sgg("export", "--weights", tmp_path / "run", "--output", tmp_path / "model", "--onnx")
    assert [file.name for file in (tmp_path / "model").glob("*onnx*")] == ["relations.onnx"]
    predictor = Predictor(tmp_path / "run")
    boxes = np.float32([[3, 3, 9, 9], [20, 5, 28, 14], [2, 1, 39, 29]])
    graph = predictor(picture((40, 30)), boxes, predictor.vocabulary.objects[:3])
    objects = {"boxes": boxes, "labels": np.int64([1, 2, 3]), "scores": np.ones(3, np.float32)}
    session = onnxruntime.InferenceSession(tmp_path / "model/relations.onnx")
    triplets, scores, *_ = session.run(None, {"image_size": np.float32([40, 30]), **objects})
    assert_same_graph(predictor, graph, objects, dict(zip(map(tuple, triplets.tolist()), scores.tolist(), strict=True)))


@pytest.mark.parametrize("kind", ["plain", "12 bits", "half transparent"])
def test_the_example_needs_no_torch(exported, kind, tmp_path):
    image = Image.fromarray(picture(SIZES[1]))
    if kind == "12 bits":
        image = Image.fromarray(np.array(image.convert("L")).astype(np.uint16) * 16)
    if kind == "half transparent":
        image.putalpha(100)
    image.save(tmp_path / "photo.png")
    example = exported / "model/onnx_example.py"
    result = launch("-X", "importtime", example, exported / "model", tmp_path / "photo.png", cwd=tmp_path)
    subject, predicate, object_, score = Predictor(exported / "run")(tmp_path / "photo.png").triplets()[0]
    words, printed = result.stdout.splitlines()[0].split(": ")
    assert words == f"{subject} {predicate} {object_}" and float(printed) == pytest.approx(score, abs=2e-3)
    assert "torch" not in result.stderr and "maskrcnn_benchmark" not in result.stderr


def test_the_example_reports_no_usage(exported, tmp_path, monkeypatch):
    """ONNX Runtime would keep a device id and its events under the home folder."""
    Image.fromarray(picture(SIZES[1])).save(tmp_path / "photo.png")
    home = tmp_path / "home"
    home.mkdir()
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    launch(exported / "model/onnx_example.py", exported / "model", tmp_path / "photo.png", HOME=str(home))
    assert not list(home.iterdir())


def test_what_has_no_graph_is_refused_by_name(shapes, exported, tmp_path):
    export = ["export", "--output", tmp_path / "model", "--onnx", "--weights"]
    sgg("train", "--skip-test", *tiny(shapes, tmp_path / "motifs", *NO_PIXELS))
    assert "the head MotifPredictor cannot be exported to ONNX; LightPredictor can" in refusal(
        *export, tmp_path / "motifs"
    )
    sgg("train", "--skip-test", *tiny(shapes, tmp_path / "light", "RH.PREDICTOR", "LightPredictor"))
    assert "the perception faster_rcnn cannot be" in refusal(*export, tmp_path / "light")
    assert "RELATION_NMS cannot be" in refusal(*export, exported / "run", "TEST.RELATION.RELATION_NMS", True)
    assert not (tmp_path / "model").exists()


def test_an_export_replaces_only_an_earlier_one(exported, tmp_path):
    folder = shutil.copytree(exported / "model", tmp_path / "model")
    assert "is an input" in refusal("export", "--weights", folder, "--output", folder)
    sgg("export", "--weights", exported / "run", "--output", folder)
    assert not list(folder.glob("*onnx*"))
    (folder / "README.md").write_text("My own card")
    assert "README.md: would be overwritten" in refusal("export", "--weights", exported / "run", "--output", folder)


def test_a_damaged_or_foreign_folder(exported, hub, tmp_path):
    folder = shutil.copytree(exported / "model", tmp_path / "model")
    predict = ["predict", "--input", tmp_path, "--output", tmp_path / "out", "--weights"]
    content = (folder / "model.safetensors").read_bytes()
    (folder / "model.safetensors").write_bytes(content[:-9] + b"x" * 9)
    assert "is damaged" in refusal(*predict, folder)
    assert "goes in MODEL.HUB_DETECTOR.NAME" in refusal(*predict, hub / "detr")
