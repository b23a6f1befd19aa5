"""Nothing that is given to `sgg predict` is ignored: folders, boxes and lists of names."""

import csv
import os
import shutil
import sys

import av
import numpy as np
import pytest
from helpers import NO_PIXELS, TASKS, photos, read, refusal, sgg, tiny, write
from media_files import write_clip
from PIL import Image

from maskrcnn_benchmark import Predictor
from maskrcnn_benchmark.data.readers import videos

pytestmark = pytest.mark.xdist_group("predict_inputs")

BOXES = [[40.5, 55, 70, 80], [0, 80, 159, 119]]


@pytest.fixture(scope="module")
def models(shapes, hub, tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    sgg("train", "--skip-test", *photos(shapes, hub, root / "sgdet"))
    for task in ("predcls", "sgcls"):
        sgg("train", "--skip-test", *tiny(shapes, root / task, *NO_PIXELS, *TASKS[task]))
    return root


@pytest.fixture
def predict(models, tmp_path):
    def arguments(given, *more, model="sgdet", output=tmp_path / "out", pictures=False):
        options = ["--output", output, "DATALOADER.NUM_WORKERS", 0, *([] if pictures else ["--no-pictures"])]
        return ["predict", "--weights", models / model, "--input", given, *options, *more]

    return arguments


def photograph(path, colour="red", kind=None, size=(160, 120)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, colour).save(path, kind)
    return path


def graphs_in(folder):
    return read(folder / "out/predictions.json")


def rows_in(folder):
    with (folder / "out/triplets.csv").open(encoding="utf-8-sig", newline="") as table:
        return list(csv.DictReader(table))


def test_files_of_one_name_in_several_folders_stay_apart(predict, tmp_path):
    colours = {"a.jpg": (255, 0, 0), "day2/a.jpg": (0, 255, 0), "day2_a.jpg": (0, 0, 255)}
    for name, colour in colours.items():
        photograph(tmp_path / "in" / name, colour)
    for name in ("a.mp4", "day2/a.mp4"):
        write_clip(tmp_path / "in" / name, range(3))
    sgg(*predict(tmp_path / "in", "--features", "--draw", 1, "--all-triplets", pictures=True))

    ids = {*colours, "a.mp4@0.000", "day2/a.mp4@0.000"}
    assert set(graphs_in(tmp_path)) == ids == {str(np.load(file)["id"]) for file in tmp_path.rglob("*.npz")}
    picture_of = {row["image"]: tmp_path / "out" / row["picture"] for row in rows_in(tmp_path)}
    assert len({picture for picture in picture_of.values() if picture.is_file()}) == 5
    for name, colour in colours.items():
        mean = np.array(Image.open(picture_of[name])).mean((0, 1))
        assert mean.argmax() == np.argmax(colour)


def test_what_is_passed_over_is_counted_in_the_last_line(predict, tmp_path):
    folder = tmp_path / "in"
    for name in ("real/a.jpg", ".thumbnails/a.jpg", "@eaDir/a.jpg", "._a.jpg", "../elsewhere/b.jpg", "../beside.jpg"):
        photograph(folder / name)
    for name, target in {"loop": ".", "real/up": "../..", "alias": "real", "linked": "../elsewhere"}.items():
        (folder / name).symlink_to(target)
    (folder / "notes.txt").write_text("BM is how a bitmap starts")
    (folder / "app.ts").write_text("const a = 1;")
    os.mkfifo(folder / "pipe.jpg")

    last_line = sgg(*predict(folder)).splitlines()[-1]
    assert list(graphs_in(tmp_path)) == ["linked/b.jpg", "real/a.jpg"]
    counts = ["2 images", "3 files that are no image or video", "1 hidden file (", "2 hidden folders", "3 links"]
    assert all(count in last_line for count in counts)

    (folder / "gone.jpg").symlink_to("absent.jpg")
    message = refusal(*predict(folder))
    assert "1 of the files could not be read" in message and "gone.jpg" in message
    assert all(count in message for count in counts[1:]) and len(graphs_in(tmp_path)) == 2


@pytest.mark.parametrize("outputs", [("out", "out"), (".", "."), ("first", "out")])
def test_drawings_inside_the_input_are_not_taken_for_photographs(predict, outputs, tmp_path):
    photograph(tmp_path / "a.jpg")
    for output in outputs:
        printed = sgg(*predict(tmp_path, "--draw", 1, output=tmp_path / output, pictures=True))
        assert list(read(tmp_path / output / "predictions.json")) == ["a.jpg"]
    assert "5 files that `sgg predict` wrote" in printed.splitlines()[-1]


def test_content_counts_for_more_than_an_extension(predict, tmp_path):
    folder = tmp_path / "in"
    images = {"download": "JPEG", "a.jpg_large": "JPEG", "still.mp4": "PNG", "a.mpo": "JPEG", "webp.jpg": "WEBP"}
    for name, kind in images.items():
        photograph(folder / name, kind=kind)
    clips = {"dashcam.ts": ".ts", "picam.h264": ".h264", "clip.jpg": ".mp4", "a.insv": ".mp4", "recording": ".mkv"}
    for name, suffix in clips.items():
        shutil.move(write_clip(tmp_path / f"a{suffix}", range(3)), folder / name)
    (folder / "noise.bin").write_bytes(np.random.default_rng(0).bytes(50_000))
    sgg(*predict(folder))
    assert set(graphs_in(tmp_path)) == {*images, *(f"{name}@0.000" for name in clips)}
    for name in ("dashcam.ts", "recording"):
        shutil.rmtree(tmp_path / "out")
        sgg(*predict(folder / name))
        assert list(graphs_in(tmp_path)) == [f"{name}@0.000"]


def test_an_unexpected_exception_costs_only_its_own_file(predict, tmp_path, monkeypatch):
    photograph(tmp_path / "in/c.jpg")
    write_clip(tmp_path / "in/a.mp4", range(3), size=(32, 32))
    write_clip(tmp_path / "in/b.mp4", range(3))
    monkeypatch.setattr(videos, "_check_size", lambda width, height: 1 / (width - 32))
    assert "a.mp4: cannot be read as a video: division by zero" in refusal(*predict(tmp_path / "in"))
    assert list(graphs_in(tmp_path)) == ["c.jpg", "b.mp4@0.000"]

    shutil.rmtree(tmp_path / "out")
    monkeypatch.setitem(sys.modules, "av", None)
    assert "2 of the files could not be read" in refusal(*predict(tmp_path / "in"))
    assert list(graphs_in(tmp_path)) == ["c.jpg"]


@pytest.mark.parametrize("names", ["ab", "abc"])
def test_several_inputs_are_not_taken_for_config_keys(names, tmp_path):
    files = [tmp_path / f"{name}.jpg" for name in names]
    for file in files:
        photograph(file)
    assert "--input takes one file or folder" in refusal("predict", "--input", *files, "--output", tmp_path / "out")


def test_odd_shapes_are_drawn(predict, tmp_path):
    photograph(tmp_path / "in/dot.png", size=(1, 1))
    photograph(tmp_path / "in/line.png", size=(3000, 1))
    write_clip(tmp_path / "in/line.mp4", range(2), size=(6000, 2))
    parts = [write_clip(tmp_path / "a.ts", range(10), size=size).read_bytes() for size in ((96, 64), (32, 64))]
    (tmp_path / "in/turning.ts").write_bytes(b"".join(parts))
    sgg(*predict(tmp_path / "in", "--min-score", 2, pictures=True))
    assert len(graphs_in(tmp_path)) == 5
    with av.open(str(tmp_path / "out/videos/turning.ts.mp4")) as container:
        rows = [frame.to_ndarray(format="rgb24")[600, :, 1] for frame in container.decode(video=0)]
    assert [np.count_nonzero(row < 150) for row in rows] == pytest.approx([1080, 360], abs=3)


def test_the_scale_of_a_deep_image_is_noted(predict, tmp_path):
    Image.fromarray(np.array([[32, 3616]] * 2, "u2")).save(tmp_path / "camera.tif")
    assert sgg(*predict(tmp_path / "camera.tif")).count("Read as 12 bits, with 4,095 as white") == 1


def test_a_listed_photograph_is_read_as_one_in_a_folder(predict, tmp_path):
    Image.new("RGBA", (40, 30), (255, 0, 0, 0)).save(tmp_path / "clear.png")
    photograph(tmp_path / "white.png", "white", size=(40, 30))
    images = [{"id": name, "file": f"{name}.png"} for name in ("clear", "white")]
    sgg(*predict(write(tmp_path / "list.json", {"images": images})))
    assert graphs_in(tmp_path)["clear"]["bbox_scores"] == pytest.approx(graphs_in(tmp_path)["white"]["bbox_scores"])


def test_odd_characters_stay_in_their_cell(predict, tmp_path):
    names = ["a\rb.png", "c\nd.png", 'e",f.png', "g\r\nh.png", "i\u2028j\x0b\x85.png", 'k\r"l.png']
    for name in names:
        photograph(tmp_path / "in" / name)
    sgg(*predict(tmp_path / "in", "--top-k", 1, "--min-score", 0, "--predicates", "next\rto"))
    assert [(row["image"], row["predicate"]) for row in rows_in(tmp_path)] == [(name, "next\rto") for name in names]


def test_a_bad_file_in_a_list_costs_only_itself(predict, tmp_path):
    photograph(tmp_path / "a.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "a.jpg").read_bytes()[:-200])
    images = [{"id": name, "file": f"{name}.jpg"} for name in ("cut", "a", "absent")]
    message = refusal(*predict(write(tmp_path / "list.json", {"images": images})))
    assert "cut.jpg" in message and "absent.jpg" in message and list(graphs_in(tmp_path)) == ["a"]


def given_boxes(folder, *others, **fields):
    photograph(folder / "a.png")
    image = {"id": "a", "file": "a.png", "boxes": BOXES, "labels": ["square", "disc"]} | fields
    return write(folder / "boxes.json", {"images": [image, *others]})


def names_of(graph):
    return [graph["object_classes"][label - 1] for label in graph["bbox_labels"]]


@pytest.mark.parametrize("fields", [{}, {"file": None, "width": 160, "height": 120}])
def test_the_ready_model_keeps_given_boxes(fields, tmp_path):
    given = given_boxes(tmp_path, labels=["car", "grass"], **fields)
    sgg("predict", "--input", given, "--output", tmp_path / "out", "--no-pictures")
    graph = graphs_in(tmp_path)["a"]
    assert (graph["bbox"], names_of(graph), graph["task"]) == (BOXES, ["car", "grass"], "predcls")
    expected = Predictor()(tmp_path / "a.png", BOXES, ["car", "grass"])
    assert graph["rel_scores"] == pytest.approx([relation.predicate_score for relation in expected.relations])


@pytest.mark.parametrize("model", TASKS)
def test_any_model_keeps_given_boxes_and_labels(predict, model, tmp_path):
    sgg(*predict(given_boxes(tmp_path), model=model))
    graph = graphs_in(tmp_path)["a"]
    assert (graph["bbox"], names_of(graph), graph["bbox_scores"]) == (BOXES, ["square", "disc"], [1, 1])


@pytest.mark.parametrize("labels", [["Square", "DISC "], ["1", "2"]])
def test_labels_and_paths_as_people_write_them(predict, labels, tmp_path):
    photograph(tmp_path / "my photos/caf\u00e9.png")
    given = given_boxes(tmp_path, labels=labels, file="my photos\\cafe\u0301.png")
    sgg(*predict(given, "--classes", "square", "disc"))
    assert names_of(graphs_in(tmp_path)["a"]) == ["square", "disc"]
    assert "no 'square'" in refusal(*predict(given_boxes(tmp_path), "--classes", "disc"))


def test_labels_that_count_from_a_background_are_not_shifted(predict, tmp_path):
    content = read(given_boxes(tmp_path, labels=[1, 2])) | {"object_classes": ["background", "square", "disc"]}
    assert "background" in refusal(*predict(write(tmp_path / "boxes.json", content)))


def test_only_an_image_without_boxes_goes_to_the_detector(predict, tmp_path):
    others = [{"id": "bare", "file": "a.png"}, {"id": "empty", "file": "a.png", "boxes": []}]
    sgg(*predict(given_boxes(tmp_path, *others, labels=["unicorn", "disc"])))
    graphs = graphs_in(tmp_path)
    assert (graphs["a"]["bbox"], names_of(graphs["a"])) == (BOXES, ["unicorn", "disc"])
    assert len(graphs["bare"]["bbox"]) > 2 and graphs["empty"]["bbox"] == []


@pytest.mark.parametrize(
    ("fields", "remedy"),
    [({"relations": [[0, 1, "on"]]}, "leave out 'relations'"), ({"labels": None}, "their 'labels'")],
)
def test_it_says_when_boxes_are_not_used(predict, fields, remedy, tmp_path):
    assert remedy in sgg(*predict(given_boxes(tmp_path, **fields)))
    graph = graphs_in(tmp_path)["a"]
    assert graph["task"] == "sgdet" and BOXES[0] not in graph["bbox"]


def test_it_says_when_boxes_are_misspelt(predict, tmp_path):
    photograph(tmp_path / "a.png")
    given = write(tmp_path / "boxes.json", {"images": [{"id": "a", "file": "a.png", "bboxes": BOXES}]})
    assert "'bboxes'. Did you mean boxes?" in sgg(*predict(given))


@pytest.mark.parametrize("model", ["predcls", "sgdet"])
@pytest.mark.parametrize("is_exported", [False, True])
def test_numbers_count_in_the_chosen_classes(predict, models, model, is_exported, tmp_path):
    first, second, third = Predictor(models / model).vocabulary.objects[:3]
    classes = ["--classes", third, second, first]
    if is_exported:
        sgg("export", "--weights", models / model, "--output", tmp_path / "model", *classes)
        model, classes = tmp_path / "model", []
    assert "count as those of classes.json" in sgg(
        *predict(given_boxes(tmp_path, labels=[1, 2]), *classes, model=model)
    )
    assert names_of(graphs_in(tmp_path)["a"]) == [third, second]


@pytest.mark.parametrize(
    ("name", "content"),
    [("classes.txt", "disc\r\nsquare\r\n"), ("my list, final", "disc\nsquare"), ("a.json", '["disc", "square"]')],
)
def test_names_from_a_file(predict, models, name, content, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_text(content, encoding="utf-8-sig")
    (tmp_path / "relations.csv").write_text("id,name\n1,on\n2,next to\n")
    (tmp_path / "dog").mkdir()
    lists = ["--classes", name, "dog", "--predicates", "relations.csv"]
    expected = {"object_classes": ["disc", "square", "dog"], "predicate_classes": ["on", "next to"]}
    sgg(*predict(photograph(tmp_path / "a.png"), *lists))
    assert read("out/classes.json") == expected
    sgg("export", "--weights", models / "sgdet", "--output", "model", *lists)
    assert read("model/config.json")["default_names"] == expected


def test_a_file_is_never_taken_for_a_name(predict, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "clases.txt: cannot be read" in refusal(*predict(".", "--classes", "clases.txt"))
    (tmp_path / "labels").write_text("disc\n")
    assert '"./labels" for the file' in refusal(*predict(".", "--classes", "labels"))
