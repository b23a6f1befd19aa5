"""Predicting for applications: batches, tensors, threads, thresholds, pictures and videos."""

import csv
import sys
from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np
import pytest
import torch
from helpers import photos, read, refusal, sgg
from PIL import Image

from maskrcnn_benchmark import InputError, NamedGraph, Predictor
from maskrcnn_benchmark.drawing.graphs import draw_likely
from maskrcnn_benchmark.structures.named_graph import Relation, SceneObject

pytestmark = pytest.mark.xdist_group("applications")


@pytest.fixture(scope="module")
def model(shapes, hub, tmp_path_factory):
    output = tmp_path_factory.mktemp("model")
    sgg("train", "--skip-test", *photos(shapes, hub, output))
    return output


@pytest.fixture(scope="module")
def files(shapes):
    return sorted((shapes / "shapes/images").glob("train_*"))[:10]


def test_lists_batches_and_tensors_give_each_images_graph(model, files):
    predictor = Predictor(model)
    alone = [predictor(file) for file in files]
    arrays = np.stack([np.array(Image.open(file).convert("RGB")) for file in files])
    tensors = torch.from_numpy(arrays).permute(0, 3, 1, 2)
    assert predictor(tensors[0]) == alone[0] != alone[1] and predictor([]) == []
    for batch in (files, arrays, tensors, tensors / 255):
        for graph, expected in zip(predictor(batch), alone, strict=True):
            assert [triplet[:3] for triplet in graph.triplets()] == [triplet[:3] for triplet in expected.triplets()]
            assert [edge.score for edge in graph.relations] == pytest.approx(
                [edge.score for edge in expected.relations], abs=1e-6
            )

    boxes, labels = [[[0, 0, 9, 9], [5, 5, 30, 30]], []], [["disc", "square"], []]
    first, second = predictor(files[:2], boxes, labels)
    assert [node.name for node in first.objects] == labels[0] and second.objects == ()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((torch.randn(3, 20, 20),), "do not normalise"),
        ((torch.zeros(20, 30, 3),), "channels first"),
        ((torch.zeros(3, 20, 20, dtype=torch.int64),), "must be uint8"),
        (([np.zeros((9, 9, 3), np.uint8), "absent.jpg"],), "image 1: absent.jpg: no such file"),
        (([np.zeros((9, 9, 3), np.uint8)] * 2, [[[0, 0, 5, 5]]] * 2, ["disc", "disc"]), "one list for each image"),
    ],
)
def test_bad_arguments(model, arguments, cause):
    with pytest.raises(InputError, match=cause):
        Predictor(model)(*arguments)


def test_threads_share_a_predictor_from_its_first_call(model, files):
    predictor = Predictor(model)

    def predict_and_draw(file):
        graph = predictor(file)
        return graph, predictor.draw(graph, file, relations=2, min_score=0).tobytes()

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(predict_and_draw, files[:4]))
    assert together == [predict_and_draw(file) for file in files[:4]]


def test_threads_build_their_own_predictors_while_others_predict(model, files):
    with ThreadPoolExecutor(3) as pool:
        graphs = list(pool.map(lambda _: Predictor(model)(files[0]), range(6)))
    assert graphs == [Predictor(model)(files[0])] * 6


def test_a_threshold(model, files, tmp_path):
    everything = Predictor(model)(files[0])
    threshold = everything.relations[4].score
    kept = Predictor(model)(files[0], min_score=threshold)
    assert kept.triplets() == everything.triplets()[:5]
    assert kept.objects == tuple(node for node in everything.objects if node.score >= threshold)
    options = ["--min-score", threshold, "--all-triplets"]
    sgg("predict", "--weights", model, "--input", files[0], "--output", tmp_path, *options)
    with (tmp_path / "triplets.csv").open(encoding="utf-8-sig") as table:
        assert [row["predicate"] for row in csv.DictReader(table)] == [
            edge.predicate for edge in everything.relations[:5]
        ]
    assert read(tmp_path / "predictions.json")[files[0].name]["rel_pairs_cut"]


def test_pictures_show_scores_and_leave_out_what_is_unlikely():
    nodes = [("person", 0.9), ("horse", 0.8), ("hat", 0.02), ("tree", 0.7), ("person", 0.45)]
    lefts = [0, 5, 3, 10, 1]  # the second person is the first one again
    objects = tuple(SceneObject(name, score, (x, 0, x + 9, 9)) for (name, score), x in zip(nodes, lefts, strict=True))
    edges = [
        (0, "riding", 1, 0.9),
        (1, "under", 0, 0.8),
        (3, "eating", 1, 0.1),
        (0, "wearing", 2, 0.99),
        (4, "in", 0, 0.9),
    ]
    relations = tuple(Relation(s, name, o, nodes[s][1] * nodes[o][1] * score, score) for s, name, o, score in edges)

    def texts(min_score):
        figure = draw_likely(NamedGraph(20, 20, objects, relations).likely(min_score), None, 20)
        return {text.get_text() for axes in figure.axes for text in axes.texts}

    boxes = {"person 0 (0.90)", "horse 1 (0.80)", "tree 3 (0.70)"}
    assert texts(None) == boxes | {"person 0", "horse 1", "tree 3", "riding 0.65"}
    assert texts(0.05) == texts(None) | {"eating 0.06"}


def write_video(path, seconds=4, rotation=0, **options):
    """Ten frames a second. A frame's red is 5 times its number, and its top left corner is blue."""
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream("libx264", rate=10, width=96, height=64)
        if rotation:
            stream.set_display_rotation(rotation)
        for number in range(10 * seconds):
            pixels = np.random.default_rng(number).integers(0, 60, (64, 96, 3), np.uint8)
            pixels[..., 0], pixels[:16, :16, 2] = 5 * number, 255
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        container.mux(stream.encode(None))
    return path


@pytest.mark.parametrize("name", ["clip.mp4", "clip.MKV", "clip.avi"])
def test_frames_are_sampled_by_their_time(model, name, tmp_path):
    predictor = Predictor(model)
    frames = list(predictor.video(write_video(tmp_path / name), fps=0.8))
    assert [seconds for seconds, _, _ in frames] == pytest.approx([0, 1.3, 2.5, 3.8])
    assert [np.array(image)[20:, :, 0].mean() for _, image, _ in frames] == pytest.approx([0, 65, 125, 190], abs=4)
    assert frames[2][2] == predictor(frames[2][1])


def test_a_phones_video_is_turned_upright(model, tmp_path):
    _, image, _ = next(Predictor(model).video(write_video(tmp_path / "clip.mp4", rotation=-90)))
    assert image.size == (64, 96) and image.getpixel((58, 5))[2] > 200


def test_a_folder_of_photographs_and_videos(model, files, tmp_path):
    (tmp_path / "in").mkdir()
    Image.open(files[0]).save(tmp_path / "in/clip.png")
    write_video(tmp_path / "in/clip.mp4", seconds=2)
    predict = ["predict", "--weights", model, "--input", tmp_path / "in", "--output", tmp_path / "out"]
    sgg(*predict, "--fps", 2, "--min-score", 0, "--features")
    times = ["0.000", "0.500", "1.000", "1.500"]
    assert list(read(tmp_path / "out/predictions.json")) == ["clip.png", *(f"clip.mp4@{time}" for time in times)]
    [video] = (tmp_path / "out/videos").iterdir()
    with av.open(str(video)) as container:
        assert [frame.time for frame in container.decode(video=0)] == [0, 0.5, 1, 1.5]
    assert len(list((tmp_path / "out/features").rglob("*.npz"))) == 5
    assert "give another --output" in refusal(*predict, "--input", video.parent)


@pytest.mark.parametrize(
    ("name", "options", "cause", "has_frames"),
    [
        ("cut.mp4", {}, "cannot be read as a video: it is damaged", False),
        ("cut.mp4", {"movflags": "faststart"}, "is damaged after", True),
        ("cut.mkv", {}, "is cut short: it ends after", True),
    ],
)
def test_a_video_that_was_cut_short(model, name, options, cause, has_frames, tmp_path):
    video = write_video(tmp_path / name, **options)
    video.write_bytes(video.read_bytes()[: video.stat().st_size // 2])
    assert f"{name}: {cause}" in refusal("predict", "--weights", model, "--input", video, "--output", tmp_path / "out")
    assert (tmp_path / "out/predictions.json").exists() == has_frames


def test_a_playlist_does_not_open_other_files(model, tmp_path):
    write_video(tmp_path / "private.mp4")
    (tmp_path / "clip.mp4").write_text("ffconcat version 1.0\nfile private.mp4\n")
    with pytest.raises(InputError, match="cannot be read as a video"):
        next(Predictor(model).video(tmp_path / "clip.mp4"))


def test_a_missing_extra_gives_its_install_command(model, tmp_path, monkeypatch):
    video = write_video(tmp_path / "clip.mp4", seconds=1)
    monkeypatch.setitem(sys.modules, "av", None)
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    assert 'pip install ".[video]"' in refusal(
        "predict", "--weights", model, "--input", video, "--output", tmp_path / "o"
    )
    assert 'pip install ".[onnx]"' in refusal("export", "--weights", model, "--output", tmp_path / "o", "--onnx")
