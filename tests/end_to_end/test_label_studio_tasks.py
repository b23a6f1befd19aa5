"""`sgg predict --label-studio`, and the way back through `sgg convert label-studio`."""

import shutil
from urllib.parse import unquote
from xml.etree import ElementTree

import pytest
from helpers import NO_PIXELS, ODD_NAMES, REFERENCE, TASKS, outcome, read, refusal, sgg, tiny, write
from labelled_drawings import SIZE, extent, save_drawing
from media_files import write_clip
from PIL import Image, ImageOps

from maskrcnn_benchmark.data.readers.images import read_image
from maskrcnn_benchmark.data.readers.json_format import read_json_split
from maskrcnn_benchmark.modeling.models.two_stage import TwoStage

pytestmark = pytest.mark.xdist_group("label_studio_tasks")

CORRECTED = REFERENCE / "label_studio/corrected.json"
BOXES = {"mug": [40, 60, 99, 119], "desk": [20, 130, 199, 179]}
ORIENTATIONS = {"a b#1%.png": 1, "cam/side.jpg": 6, "upside-down.webp": 3, "scan.tiff": 1}


@pytest.fixture(scope="module")
def models(shapes, tmp_path_factory):
    """One that finds shapes, and one without pixels that knows the drawings' names and some odd ones."""
    root = tmp_path_factory.mktemp("models")
    sgg("train", "--skip-test", *tiny(shapes, root / "detector", "MODEL.RELATION_ON", False))
    detector = ["MODEL.PRETRAINED_DETECTOR_CKPT", root / "detector"]
    sgg("train", "--skip-test", *tiny(shapes, root / "sgdet", *TASKS["sgdet"], *detector))
    image = {"width": 320, "height": 200, "boxes": [*BOXES.values()], "labels": [*BOXES], "relations": [[0, 1, "on"]]}
    names = {"object_classes": [*BOXES, *ODD_NAMES], "predicate_classes": ["on", *ODD_NAMES]}
    data = write(root / "data.json", names | {"images": [image | {"id": number} for number in range(4)]})
    sets = ["DATASETS.TRAIN", data, "DATASETS.VAL", "()", "DATASETS.TEST", "()"]
    sgg("train", "--skip-test", *tiny(shapes, root / "boxes", *NO_PIXELS, *sets))
    return root


def predict(model, given, output, *more):
    return ["predict", "--weights", model, "--input", given, "--output", output, "--no-pictures", *more]


def listed_drawings(folder, **more):
    images = []
    for shade, (name, orientation) in enumerate(ORIENTATIONS.items(), 250):
        save_drawing(folder / "photos" / name, shade, orientation)
        given = {"boxes": [*BOXES.values()], "labels": [*BOXES], "annotated_as": "shown"}
        images.append({"id": name, "file": f"photos/{name}", **given, **more})
    return write(folder / "input.json", {"images": images})


def file_of(task, output):
    return output / "label-studio" / unquote(task["data"]["image"].removeprefix("/data/local-files/?d="))


def accepted(output):
    """The export, if every prediction is submitted as it is."""
    tasks = read(output / "label-studio/tasks.json")
    return [task | {"id": number, "annotations": task["predictions"]} for number, task in enumerate(tasks, 1)]


def test_there_and_back(models, tmp_path):
    output = tmp_path / "graphs"
    sgg(*predict(models / "boxes", listed_drawings(tmp_path), output, "--label-studio", "--min-score", 0))
    tasks = accepted(output)
    assert [task["data"]["sgg_id"] for task in tasks] == list(ORIENTATIONS)
    for task in tasks:
        with Image.open(file_of(task, output)) as copy:
            assert copy.format == "JPEG" or (copy.format == "PNG" and not copy.getexif())
            assert extent(ImageOps.exif_transpose(copy), "mug") == pytest.approx(BOXES["mug"], abs=1)

    # These regions came back from the real editor, in which they lay on their shapes.
    from_editor = read(CORRECTED)[1]["annotations"][0]["result"][:2]
    for ours, theirs in zip(tasks[1]["predictions"][0]["result"], from_editor, strict=False):
        assert ours.items() <= theirs.items()

    config = ElementTree.fromstring((output / "label-studio/config.xml").read_text(encoding="ascii"))
    assert {label.get("alias", label.get("value")) for label in config.iter("Label")} == {*BOXES, *ODD_NAMES}
    assert not any("$" in label.get("value") for label in config.iter("Label"))
    assert {relation.get("value") for relation in config.iter("Relation")} == {"on", *ODD_NAMES}

    (tmp_path / "photos/scan.tiff").rename(tmp_path / "photos/renamed.tiff")
    shutil.move(tmp_path / "photos", tmp_path / "moved")
    with (output / "triplets.csv").open(encoding="utf-8-sig") as table:
        shown_relations = len(table.readlines()) - 1
    for images in (output / "label-studio", tmp_path / "moved"):
        converted = tmp_path / f"{images.name}.json"
        sgg("convert", "label-studio", write(tmp_path / "e.json", tasks), "--images", images, "--output", converted)
        split = read_json_split(converted)
        assert split.ids.tolist() == list(ORIENTATIONS) and len(split.relations.rows) == shown_relations > 0
        for record in split:
            assert record.boxes.tolist() == [*BOXES.values()]
            assert extent(read_image(record), "desk") == pytest.approx(BOXES["desk"], abs=1)


def test_our_tasks_after_a_real_label_studio(tmp_path):
    for task in read(CORRECTED):
        save_drawing(file_of(task, tmp_path))
    sgg("convert", "label-studio", CORRECTED, "--images", tmp_path / "label-studio", "--output", tmp_path / "set.json")
    content = read(tmp_path / "set.json")
    assert content["object_classes"] == ["$\\x$", "desk", "mug"]
    assert content["predicate_classes"] == ["50%_a&b", "<b>", "on"]
    assert [image["id"] for image in content["images"]] == list(ORIENTATIONS)
    assert all(image["boxes"][:2] == [*BOXES.values()] for image in content["images"])
    assert content["images"][1]["relations"] == [[0, 1, 3], [2, 0, 2], [2, 0, 1]]


def test_the_split_is_the_same_with_the_copies_and_with_the_originals(models, tmp_path):
    images = []
    for shade in range(200, 215):
        save_drawing(tmp_path / f"photos/{shade}.tiff", shade)
        images.append({"id": shade, "file": f"photos/{shade}.tiff", "boxes": [*BOXES.values()], "labels": [*BOXES]})
    given = write(tmp_path / "input.json", {"images": images})
    sgg(*predict(models / "boxes", given, tmp_path / "graphs", "--label-studio"))
    export = write(tmp_path / "export.json", accepted(tmp_path / "graphs"))
    test_ids = []
    for folder in (tmp_path / "photos", tmp_path / "graphs"):
        sgg("convert", "label-studio", export, "--images", folder, "--split", 1, 1, 1, "--output", folder / "data")
        test_ids.append([image["id"] for image in read(folder / "data/test.json")["images"]])
    assert test_ids[0] == test_ids[1]


def test_a_data_set_whose_boxes_are_on_the_stored_pixels(models, tmp_path):
    save_drawing(tmp_path / "a.jpg", orientation=6)
    image = {"id": "a", "file": "a.jpg", "annotated_as": "stored", "boxes": [[60, 220, 119, 279]], "labels": ["mug"]}
    fileless = {"id": "b", "width": 320, "height": 200, "boxes": [BOXES["mug"]], "labels": ["mug"]}
    given = write(tmp_path / "input.json", {"images": [image, fileless]})
    message = refusal(*predict(models / "boxes", given, tmp_path / "out", "--label-studio"))
    assert "image b gets no task: has no 'file'" in message
    [task] = accepted(tmp_path / "out")
    with Image.open(file_of(task, tmp_path / "out")) as copy:
        assert extent(ImageOps.exif_transpose(copy), "mug") == pytest.approx(image["boxes"][0], abs=1)


def test_a_finished_output_gets_tasks_without_predicting_and_its_images_stay(models, tmp_path, monkeypatch):
    output = tmp_path / "photos/graphs"
    save_drawing(tmp_path / "photos/a.png")
    write_clip(tmp_path / "photos/clip.mp4", range(20))
    command = predict(models / "sgdet", tmp_path / "photos", output, "--fps", 1)
    sgg(*command)
    with monkeypatch.context() as patch:
        patch.delattr(TwoStage, "predict")
        code, out, err = outcome([*command, "--label-studio"])
    assert code == 0 and f"Import {output}/label-studio/tasks.json" in out + err
    tasks = accepted(output)
    assert [task["data"]["sgg_id"] for task in tasks] == ["a.png", "clip.mp4@0.000", "clip.mp4@1.000"]

    # Other settings move the output aside. The copies are neither moved, nor taken for photographs.
    save_drawing(tmp_path / "photos/a.png", shade=200)
    sgg(*command, "--label-studio", "--top-k", 5)
    assert len(read(output / "predictions.json")) == 3 and list(output.glob("earlier/*/label-studio/tasks.json"))
    assert [Image.open(file_of(task, output)).size for task in tasks] == [SIZE, (96, 64), (96, 64)]
    corners = [Image.open(file_of(task, output)).getpixel((0, 0)) for task in (tasks[0], accepted(output)[0])]
    assert corners == [(255, 255, 255), (200, 200, 200)]
