"""Converting what Label Studio and CVAT export, and GQA's download, and dividing it."""

import random
import shutil
import zipfile

import pytest
from helpers import REFERENCE, outcome, read, refusal, sgg, write
from labelled_drawings import extent, save_drawing
from PIL import Image

from maskrcnn_benchmark.data.readers.images import read_image
from maskrcnn_benchmark.data.readers.json_format import read_json_split

DRAWN = REFERENCE / "label_studio/drawn.json"
UPLOADED = {"shapes.png": 1, "view turned.png": 1, "side (1).jpg": 6, "upside-down.jpg": 3, "café 50%.png": 1}
UPLOADED |= {"twice.png": 1, "truth.png": 1}
PARTS = ("train", "val", "test")
CVAT = """<?xml version="1.0" encoding="utf-8"?>
<annotations><version>1.1</version>
 <image id="0" name="a.jpg" width="640" height="480">
  <box label="mug" xtl="160" ytl="120" xbr="320" ybr="240"/>
  <box label="pen" xtl="100" ytl="90" xbr="200" ybr="110" rotation="90.00"/>
  <ellipse label="plate" cx="300" cy="200" rx="50" ry="20" rotation="270.00"/>
  <polygon label="desk" points="0,300;100,250;90,400" group_id="1"/>
  <polygon label="desk" points="500,300;660,350;550,420" group_id="1"/>
  <mask label="stain" rle="0, 12" left="10" top="20" width="4" height="3"/>
  <polyline label="wire" points="1,1;5,5"/>
  <tag label="indoors"/>
 </image>
 <image id="1" name="b.jpg" width="640" height="480"/>
</annotations>"""
GQA = {
    "101": {
        "width": 640,
        "height": 480,
        "objects": {
            "7": {"name": "mug", "x": 160, "y": 120, "w": 160, "h": 120, "relations": [{"object": "3", "name": "on"}]},
            "3": {
                "name": "desk",
                "x": 0,
                "y": 240,
                "w": 639,
                "h": 239,
                "relations": [{"object": "7", "name": "under"}],
            },
            "5": {"name": "desk", "x": 1, "y": 2, "w": 3, "h": 4, "relations": []},
        },
    }
}


def converted(kind, file, folder, *more):
    """For each image, its objects and its triplets by their names."""
    sgg("convert", kind, file, "--output", folder / "set.json", *more)
    content = read(folder / "set.json")
    graphs = {}
    for image in content["images"]:
        names = [content["object_classes"][label - 1] for label in image["labels"]]
        triplets = [(names[s], content["predicate_classes"][p - 1], names[o]) for s, o, p in image["relations"]]
        graphs[image["id"]] = list(zip(names, image["boxes"], strict=True)), sorted(triplets)
    return graphs


def task(number, address):
    """The exported task 5, a mug on a desk, for another image."""
    return read(DRAWN)[4] | {"id": number, "data": {"image": address}}


def test_a_real_export_gives_the_boxes_of_the_drawn_shapes(tmp_path):
    for name, orientation in UPLOADED.items():
        save_drawing(tmp_path / "moved/deeper" / name, orientation=orientation)
    graphs = converted("label-studio", DRAWN, tmp_path, "--images", tmp_path / "moved")
    split = read_json_split(tmp_path / "set.json")
    assert [record.file.rpartition("/")[2] for record in split] == list(UPLOADED)
    for record in split:
        for name, box in graphs[record.id][0]:
            assert box == pytest.approx(extent(read_image(record), name), abs=1.5), (record.id, name)

    objects, triplets = graphs.pop("shapes.png")
    assert sorted(name for name, _ in objects) == ["desk", "mug", "pen", "plate", "roof"]
    assert triplets == [
        ("mug", "on", "desk"),
        ("mug", "touching", "desk"),
        ("pen", "near", "plate"),
        ("plate", "near", "pen"),
        ("roof", "under", "pen"),  # the editor showed the arrow from the roof to the pen
    ]
    assert [triplets for _, triplets in graphs.values()] == [[("mug", "on", "desk")]] * 6


def test_each_task_that_is_left_out_is_named_with_its_cause(tmp_path):
    save_drawing(tmp_path / "photos/shapes.png")
    save_drawing(tmp_path / "photos/twice.png")
    save_drawing(tmp_path / "photos/truth.png")
    for name in ("side (1).jpg", "side_1.jpg"):
        save_drawing(tmp_path / "photos" / name)
    save_drawing(tmp_path / "photos/view turned.png")
    printed = sgg("convert", "label-studio", DRAWN, "--images", tmp_path / "photos", "--output", tmp_path / "set.json")
    assert "an accepted prediction: task 6, task 7" in printed and "Converted 4 of 12 images" in printed
    causes = {3: "could be", 4: "is not in", 5: "is not in", 8: "was skipped", 9: "only a draft", 10: "has no label"}
    causes |= {11: "'brushlabels'", 12: "only a prediction"}
    lines = (tmp_path / "set.missing.txt").read_text(encoding="utf-8").splitlines()
    assert len(lines) == len(causes)
    for number, cause in causes.items():
        assert any(f"(task {number})" in line and cause in line for line in lines)


@pytest.mark.parametrize(
    "address",
    [
        "/data/local-files/?d=old%20place/cam2/a%2Bb%20%C3%A9.png",
        "http://localhost:8080/data/local-files/?d=cam2/a%2Bb%20%C3%A9.png",
        "https://example.com/set/cam2/a+b%20%C3%A9.png?signature=1",
        "s3://bucket/cam2/a+b é.png",
        "C:\\photos\\cam2\\a+b é.png",
    ],
)
def test_addresses(address, tmp_path):
    for camera in ("cam1", "cam2"):
        save_drawing(tmp_path / "photos" / camera / "a+b é.png")
    converted("label-studio", write(tmp_path / "e.json", [task(1, address)]), tmp_path, "--images", tmp_path / "photos")
    assert read(tmp_path / "set.json")["images"][0]["file"] == "photos/cam2/a+b é.png"


def test_the_folder_of_uploads_and_an_image_that_was_imported_twice(tmp_path):
    tasks = [task(number, f"/data/upload/1/{prefix * 8}-a.png") for number, prefix in enumerate("abb", 1)]
    tasks[2]["annotations"][0]["updated_at"] = "2100-01-01T00:00:00.000000Z"
    tasks[2]["annotations"][0]["result"][2]["labels"] = ["near"]
    for prefix in "ab":
        save_drawing(tmp_path / f"media/upload/1/{prefix * 8}-a.png")
    graphs = converted("label-studio", write(tmp_path / "e.json", tasks), tmp_path, "--images", tmp_path / "media")
    predicates = {image_id: triplets[0][1] for image_id, (_, triplets) in graphs.items()}
    assert predicates == {"a.png (task 1)": "on", "a.png (task 2 and 3)": "near"}


def test_a_label_that_is_given_apart_from_its_shape(tmp_path):
    tasks = [task(1, "a.png")]
    results = tasks[0]["annotations"][0]["result"]
    mug = results[0]
    names = mug["value"].pop("rectanglelabels")
    mug["type"] = "rectangle"
    results.append(mug | {"type": "labels", "value": mug["value"] | {"labels": names}})
    results.append(mug | {"type": "choices", "value": mug["value"] | {"choices": ["clean"]}})
    objects = [("mug", [40, 60, 100, 120]), ("desk", [20, 130, 200, 180])]
    graphs = converted("label-studio", write(tmp_path / "e.json", tasks), tmp_path)
    assert graphs == {"a.png": (objects, [("mug", "on", "desk")])}


@pytest.mark.parametrize(
    ("position", "change", "cause"),
    [
        (0, {"value": {"x": 1, "y": 1, "width": 5, "height": 5}}, "has no label"),
        (0, {"value": {"x": 1, "y": 1, "width": 5, "height": 5, "labels": ["a", "b"]}}, "has the labels 'a', 'b'"),
        (0, {"value": {"x": 160, "y": 120, "width": 5, "height": 5, "labels": ["a"]}}, "lies outside"),
        (0, {"original_width": 1, "original_height": 1}, "not loaded"),
        (0, {"original_width": 640}, "another size"),
        (0, {"item_index": 1}, "several images"),
        (0, {"type": "keypointlabels"}, "a relation ends at"),
        (2, {"to_id": "gone"}, "a relation ends at gone"),
        (2, {"labels": []}, "between 'mug' and 'desk': has no label"),
        (2, {"direction": "up"}, "its direction is 'up'"),
    ],
)
def test_faults_in_an_annotation(position, change, cause, tmp_path):
    tasks = [task(17, "a.png")]
    tasks[0]["annotations"][0]["result"][position].update(change)
    message = refusal("convert", "label-studio", write(tmp_path / "e.json", tasks), "--output", tmp_path / "set.json")
    assert "(task 17)" in message and cause in message


@pytest.mark.parametrize("has_copy", [True, False])
def test_accepting_a_later_prediction_does_not_undo_a_correction(has_copy, tmp_path):
    """The editor's export has a copy of the prediction, and that of a bulk action only its number."""
    corrected, again = task(1, "a.png"), task(2, "a.png")
    [accepted] = again["annotations"]
    boxes = [result | {"origin": "prediction"} for result in accepted["result"] if result["type"] != "relation"]
    accepted |= {"id": 99, "updated_at": "2999-01-01T00:00:00Z", "result": boxes, "parent_prediction": 7}
    accepted["prediction"] = {"result": boxes} if has_copy else {}
    converted("label-studio", write(tmp_path / "e.json", [corrected, again]), tmp_path)
    assert len(read(tmp_path / "set.json")["images"][0]["relations"]) == 1

    accepted["result"] = [boxes[0] | {"origin": "prediction-changed"}]
    (tmp_path / "set.json").unlink()
    converted("label-studio", write(tmp_path / "e.json", [corrected, again]), tmp_path)
    assert len(read(tmp_path / "set.json")["images"][0]["boxes"]) == 1
    assert "export as JSON" in refusal("convert", "label-studio", tmp_path / "e.csv", "--output", tmp_path / "a.json")


def places_in(content):
    """Each list or dict in it, with each of its keys."""
    if isinstance(content, list | dict):
        for key in content if isinstance(content, dict) else range(len(content)):
            yield content, key
            yield from places_in(content[key])


def test_no_damage_to_an_export_gives_a_traceback(tmp_path):
    draw = random.Random(0)
    for attempt in range(150):
        tasks = read(DRAWN)[:1]
        place, key = draw.choice(list(places_in(tasks)))
        place[key] = draw.choice([None, "", "x", -1, 1e300, [], [[]], {}, {"a": 1}, True])
        export = write(tmp_path / "e.json", tasks)
        code, _, err = outcome(["convert", "label-studio", export, "--output", tmp_path / f"{attempt}.json"])
        assert code == 0 or (code == 1 and "e.json" in err and "Traceback" not in err)


@pytest.mark.parametrize("is_zipped", [False, True])
def test_cvat(is_zipped, tmp_path):
    file = tmp_path / "export"
    file.write_text(CVAT)
    if is_zipped:
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr("annotations.xml", CVAT)
    objects = [
        ("mug", [160, 120, 320, 240]),
        ("pen", [140, 50, 160, 150]),
        ("plate", [280, 150, 320, 250]),
        ("desk", [0, 250, 640, 420]),
        ("stain", [10, 20, 13, 22]),
    ]
    assert converted("cvat", file, tmp_path) == {"a.jpg": (objects, [])}
    assert "b.jpg: has no box" in (tmp_path / "set.missing.txt").read_text()
    assert "`sgg convert cvat` reads it" in refusal("convert", "coco", file, "--output", tmp_path / "other.json")


def cvat_file(path, images):
    """`images` are the attributes of each, as text."""
    box = '<box label="mug" xtl="1" ytl="2" xbr="30" ybr="40"/>'
    elements = "".join(f'<image {image} width="64" height="48">{box}</image>' for image in images)
    path.write_text(f"<annotations>{elements}</annotations>")
    return path


def parts_of(folder):
    return {image["id"]: part for part in PARTS for image in read(folder / f"{part}.json")["images"]}


def test_cvats_videos_and_subsets(tmp_path):
    file, output = tmp_path / "a.xml", ["--output", tmp_path / "out"]
    file.write_text('<annotations><track id="0" label="mug"><box frame="0"/></track></annotations>')
    assert "Export it as 'CVAT for images 1.1'" in refusal("convert", "cvat", file, *output)

    cvat_file(file, [f'name="frame_{number:06d}"' for number in range(30)])
    assert "frames of one video" in refusal("convert", "cvat", file, "--split", 1, 1, 1, *output)

    cvat_file(file, [f'name="frame_{number:06d}" task_id="{number // 10}"' for number in range(30)])
    sgg("convert", "cvat", file, "--split", 1, 1, 1, "--output", tmp_path / "videos")
    videos = {(image_id.partition("/")[0], part) for image_id, part in parts_of(tmp_path / "videos").items()}
    assert sorted(part for _, part in videos) == sorted(PARTS)

    cvat_file(file, [f'name="{name}.jpg" subset="{name}"' for name in ("Train", "Validation", "Test")])
    assert "names its own test images" in refusal("convert", "cvat", file, "--split", 1, 1, 1, *output)
    for name in ("Train", "Validation", "Test"):
        (tmp_path / "images" / name).mkdir(parents=True)
        Image.new("L", (64, 48), len(name)).save(tmp_path / f"images/{name}/{name}.jpg")
    sgg("convert", "cvat", file, "--images", tmp_path / "images", *output)
    assert parts_of(tmp_path / "out") == {"Train.jpg": "train", "Validation.jpg": "val", "Test.jpg": "test"}


def test_gqa(tmp_path):
    file = write(tmp_path / "val_sceneGraphs.json", GQA)
    objects = [("mug", [160, 120, 320, 240]), ("desk", [0, 240, 639, 479]), ("desk", [1, 2, 4, 6])]
    assert converted("gqa", file, tmp_path) == {"101": (objects, [("desk", "under", "mug"), ("mug", "on", "desk")])}
    assert converted("gqa", file, tmp_path / "few", "--most-frequent", 2, 1)["101"][1] == [("mug", "on", "desk")]
    lists = ["--classes", tmp_path / "few/set.json", "--predicates", tmp_path / "few/set.json"]
    assert converted("gqa", file, tmp_path / "alike", *lists)["101"] == (objects, [("mug", "on", "desk")])

    write(file, {str(number): GQA["101"] for number in range(20)})
    sgg("convert", "gqa", file, "--split", 70, 10, 20, "--output", tmp_path / "parts")
    assert [len(read(tmp_path / f"parts/{part}.json")["images"]) for part in PARTS] == [14, 2, 4]


def test_a_file_under_the_wrong_format_gets_the_right_ones_name(tmp_path):
    files = {
        "label-studio": DRAWN,
        "cvat": cvat_file(tmp_path / "a.xml", ['name="a.jpg"']),
        "gqa": write(tmp_path / "gqa.json", GQA),
        "coco": write(tmp_path / "coco.json", {"images": [{"id": 1, "file_name": "a.jpg"}], "categories": []}),
    }
    for right, file in files.items():
        for given in {*files, "json", "gqa200", "vrd", "psg", "visual-genome", "open-images"} - {right}:
            assert f"`sgg convert {right}`" in refusal("convert", given, file, "--output", tmp_path / "set.json")
    minimal = write(tmp_path / "min.json", [{"image": "a.png", "label": []}])
    assert "JSON-MIN" in refusal("convert", "label-studio", minimal, "--output", tmp_path / "set.json")


def test_photographs_keep_their_parts_when_more_are_labelled(tmp_path):
    names = [f"{number}.png" for number in range(90)]
    names += [f"clip{number}.mp4@{second}.000.png" for number in range(5) for second in range(4)]
    (tmp_path / "photos").mkdir()
    for number, name in enumerate(names):
        Image.new("L", (320, 200), number).save(tmp_path / "photos" / name)
    for number in range(10):
        names.append(shutil.copy(tmp_path / f"photos/{number}.png", tmp_path / f"photos/copy{number}.png").name)
    random.Random(0).shuffle(names)

    parts = {}
    for count in (50, 70, 120):
        export = write(tmp_path / "e.json", [task(number, name) for number, name in enumerate(names[:count])])
        options = ["--images", tmp_path / "photos", "--split", 60, 20, 20, "--output", tmp_path / str(count)]
        sgg("convert", "label-studio", export, *options)
        earlier, parts = parts, parts_of(tmp_path / str(count))
        assert len(parts) == count and earlier.items() <= parts.items()
    assert all(parts[f"copy{number}.png"] == parts[f"{number}.png"] for number in range(10))
    assert len({(name[:5], part) for name, part in parts.items() if name.startswith("clip")}) == 5
    shares = [list(parts.values()).count(part) / 120 for part in PARTS]
    assert shares == pytest.approx([0.6, 0.2, 0.2], abs=0.15)


def test_no_part_is_empty_with_very_few_photographs(tmp_path):
    export = write(tmp_path / "e.json", [task(number, f"{number}.png") for number in range(3)])
    code, out, err = outcome(["convert", "label-studio", export, "--split", 98, 1, 1, "--output", tmp_path / "out"])
    assert code == 0 and "will move when you add more" in out + err
    assert sorted(parts_of(tmp_path / "out").values()) == sorted(PARTS)
