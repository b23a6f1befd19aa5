"""Annotations, sizes, detections and predictions go to the image that they are about, or to none."""

import random
from pathlib import Path

import pytest
from helpers import read, refusal, sgg, write
from miniatures import lay_out_visual_genome
from PIL import Image
from small_sets import data_set, scene

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.data.catalog import Catalog
from maskrcnn_benchmark.data.readers.detections import read_detections
from maskrcnn_benchmark.data.readers.json_format import read_json_split

PERFECT = "R 100.00 and mR 100.00 with their labels"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def paint(*files):
    for file in map(Path, files):
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (64, 48)).save(file)


def coco(names):
    """Images with these file names, and ids from 1."""
    ids = range(1, len(names) + 1)
    content = {
        "categories": [{"id": 1, "name": "mug"}],
        "images": [{"id": n, "file_name": name} for n, name in zip(ids, names, strict=True)],
        "annotations": [{"id": n, "image_id": n, "category_id": 1, "bbox": [n, 5, 20, 20]} for n in ids],
    }
    return write(Path("coco.json"), content)


def converted(field):
    return {int(image["id"]): image[field] for image in read("out.json")["images"]}


@pytest.mark.parametrize(
    ("names", "files", "folder", "expected"),
    [
        # Only one camera's photographs are at hand.
        (["cam1/1.jpg", "cam1/2.jpg", "cam2/1.jpg", "cam2/2.jpg"], ["cam1/1.jpg", "cam1/2.jpg"], "cam1", [1, 2]),
        (["cam1/1.jpg", "cam2/2.jpg"], ["cam1/1.jpg", "cam1/2.jpg"], "cam1", [1]),
        (["D:\\set\\CAM1\\1.JPG", "D:\\set\\CAM2\\1.JPG"], ["cam1/1.jpg"], "cam1", [1]),
        (["cam2/1.jpg", "cam2/2.jpg"], ["p/cam2/1.jpg", "p/2.jpg"], "p", [1]),
        (["cam2/1.jpg", "cam2/2.jpg"], ["p/cam2/1.jpg", "p/cam1/2.jpg"], "p", [1]),
        # Nothing says whose the file is.
        (["c.jpg", "d.jpg", "cam1/1.jpg", "cam2/1.jpg"], ["p/c.jpg", "p/d.jpg", "p/1.jpg"], "p", [1, 2]),
        (["c.jpg", "d.jpg", "1.jpg", "1.jpg"], ["p/c.jpg", "p/d.jpg", "p/1.jpg"], "p", [1, 2]),
        (["c.jpg", "1.jpg"], ["p/c.jpg", "p/cam1/1.jpg", "p/cam2/1.jpg"], "p", [1]),
        # Another spelling counts only if no other record has the file.
        (["a.jpg", "a.png"], ["p/a.jpg"], "p", [1]),
        (["a.jpg", "A.jpg"], ["p/a.jpg"], "p", [1]),
        (["a.png", "B.JPG", "cafe\u0301.jpg"], ["p/a.jpg", "p/b.jpg", "p/café.jpg"], "p", [1, 2, 3]),
        # The photographs have moved.
        (["a.jpg", "b.jpg"], ["p/2023/may/a.jpg", "p/b.jpg", "p/2024/b.jpg", "p/.trash/a.jpg"], "p", [1, 2]),
        (["/old/cam1/1.jpg", "/old/cam2/1.jpg"], ["p/cam1/1.jpg", "p/cam2/1.jpg"], "p", [1, 2]),
        (["C:\\Users\\me\\a.jpg", "train/b.jpg"], ["p/a.jpg", "p/b.jpg"], "p", [1, 2]),
    ],
)
def test_which_file_a_record_gets(names, files, folder, expected):
    """Each `expected` record gets the file at its own position, and the others are listed."""
    paint(*files)
    printed = sgg("convert", "coco", coco(names), "--images", folder, "--output", "out.json")
    assert converted("file") == {n: files[n - 1] for n in expected}
    if left_out := len(names) - len(expected):
        assert len(Path("out.missing.txt").read_text().splitlines()) == left_out
        assert f"Converted {len(expected)} of {len(names)} images" in printed.splitlines()[-1]


@pytest.mark.parametrize("seed", range(5))
def test_any_part_of_a_tree_of_like_names(seed):
    names = [f"{day}/{camera}/{frame}.jpg" for day in "ab" for camera in "xy" for frame in range(3)]
    present = [*random.Random(seed).sample(names, 6), "a/x/0.jpg"]
    paint(*present)
    folder = ("a/x", "a", ".")[seed % 3]
    sgg("convert", "coco", coco(names), "--images", folder, "--output", "out.json")
    expected = {n: name for n, name in enumerate(names, 1) if name in present and Path(name).is_relative_to(folder)}
    assert converted("file") == expected


def test_damaged_files_never_cost_the_others():
    paint("p/a.jpg")
    for name in ("b", "c"):
        Path(f"p/{name}.jpg").write_text("not found")
    printed = sgg("convert", "coco", coco(["a.jpg", "b.jpg", "c.jpg"]), "--images", "p", "--output", "out.json")
    assert converted("file") == {1: "p/a.jpg"}
    assert "2 faulty records" in printed.splitlines()[-1]


@pytest.mark.parametrize(
    ("names", "table", "widths"),
    [
        (["cam1/a.jpg", "cam2/a.jpg"], "file,width,height\ncam1/a.jpg,100,90", {1: 100}),
        (
            ["cam1/a.jpg", "cam2/a.jpg"],
            "file,width,height\nD:\\cam2\\a.jpg,200,90\nD:\\cam1\\a.jpg,100,90",
            {1: 100, 2: 200},
        ),
        (["a.jpg", "a.png"], "file,width,height\na.png,200,90", {2: 200}),
        (["A.JPG", "images/b.jpg"], "file,width,height\nmine/a.jpg,100,90\nmine/b.jpg,200,90", {1: 100, 2: 200}),
        (["a.jpg", "1.jpg"], "file,width,height\n1.jpg,200,90", {2: 200}),  # 1 is the id of a.jpg
        (["2.jpg", "1.jpg"], "image_id,width,height\n1.0,100,90\n2.0,200,90", {1: 100, 2: 200}),
        (["2.jpg", "1.jpg"], "id,name,width,height\n1,1.jpg,200,90\n2,2.jpg,100,90", {1: 100, 2: 200}),
        (["a.jpg", "b.jpg"], 'Sizes\nFile name,Width,Height\n,px,px\na,"1,280",90\nb,1 024,90', {1: 1280, 2: 1024}),
        (["a.jpg", "b.jpg"], "file,width,height\na.jpg,100,90\n1.2E+15,200,90", {1: 100}),
    ],
)
def test_which_size_a_record_gets(names, table, widths):
    Path("sizes.csv").write_text(table)
    sgg("convert", "coco", coco(names), "--sizes", "sizes.csv", "--output", "out.json")
    assert converted("width") == widths


def test_vrd_images_of_one_name_in_two_folders():
    paint("p/cam1/1.jpg", "p/cam2/1.jpg", "p/2.jpg")
    write(Path("objects.json"), ["mug"])
    write(Path("predicates.json"), ["on"])
    source = write(Path("vrd.json"), {"cam1/1.jpg": [], "cam2\\1.jpg": [], "2.jpg": []})
    sgg("convert", "vrd", source, "--images", "p", "--output", "out.json")
    files = {image["id"]: image["file"] for image in read("out.json")["images"]}
    assert files == {"2": "p/2.jpg", "cam1/1.jpg": "p/cam1/1.jpg", "cam2/1.jpg": "p/cam2/1.jpg"}


def test_a_file_name_in_image_data_goes_before_the_id(tmp_path):
    def files():
        split = Catalog(tmp_path, opens_images=False).read("VG_stanford_filtered_with_attribute_test")
        return {image.id: image.file.partition("VG_100K/")[2] for image in split}

    lay_out_visual_genome(tmp_path, images=False)
    first, second, third, *_ = files()
    names = {first: f"{second}.jpg", second: "cam1/a.jpg", third: "cam2/a.jpg"}
    paint(*(f"vg/VG_100K/{name}" for name in (f"{first}.jpg", f"{second}.jpg", "a.jpg")))
    entries = read("vg/image_data.json")
    write(Path("vg/image_data.json"), [entry | {"file_name": names.get(str(entry["image_id"]))} for entry in entries])
    assert names.items() <= files().items()


def frames(files, ids=(1, 2, 3, 4)):
    """Four images, no two of which have a box in the same place."""
    images = []
    for row, (image_id, file) in enumerate(zip(ids, files, strict=True)):
        boxes = [[20 + 150 * row, 100, 100 + 150 * row, 180], [10 + 150 * row, 180, 140 + 150 * row, 300]]
        images.append(scene(row, id=image_id, file=file, width=640, height=480, boxes=boxes))
    data_set(Path("data.json"), images)
    return images


def results(images, keys):
    """The true boxes of each image, under its key."""
    return [
        {"image_id": key, "category_id": label, "bbox": [x1, y1, x2 - x1, y2 - y1], "score": 0.9}
        for image, key in zip(images, keys, strict=True)
        for (x1, y1, x2, y2), label in zip(image["boxes"], image["labels"], strict=True)
    ]


def checking(content):
    return ["check-data", "data.json", "--no-images", "--detections", write(Path("found.json"), content)]


def whole_file(images, keys, names, **fields):
    listed = [{"id": key, "file_name": name} | fields for key, name in zip(keys, names, strict=True)]
    return {"images": listed, "annotations": results(images, keys)}


FRAMES = [f"frame{n}.jpg" for n in range(4)]
CAMERAS = ["cam1/1.jpg", "cam1/2.jpg", "cam2/1.jpg", "cam2/2.jpg"]


@pytest.mark.parametrize(
    ("files", "keys", "names"),
    [
        (FRAMES, [4, 3, 2, 1], FRAMES),
        (FRAMES, [0, 1, 2, 3], [f"C:\\frames\\FRAME{n}.PNG" for n in range(4)]),
        (FRAMES, ["2", "1", "3", "4"], [f"/content/{name}" for name in FRAMES]),
        (CAMERAS, [3, 4, 1, 2], CAMERAS),
        (CAMERAS, [1, 2, 3, 4], ["1.jpg", "2.jpg", "1.jpg", "2.jpg"]),  # the ids tell them apart
        (FRAMES, [1, 2, 3, 4], [f"renamed{n}.jpg" for n in range(4)]),
        ([None] * 4, [1, 2, 3, 4], FRAMES),
        ([None] * 4, [1, 2, 3, 4], ["4.jpg", "3.jpg", "2.jpg", "1.jpg"]),
        ([None] * 4, [4, 3, 2, 1], ["1.jpg", "2.jpg", "3.jpg", "4.jpg"]),
    ],
)
def test_detections_with_their_own_list_of_images(files, keys, names):
    assert PERFECT in sgg(*checking(whole_file(frames(files), keys, names)))


def test_detections_that_each_name_their_file():
    found = results(frames(FRAMES), [2, 1, 3, 4])
    assert PERFECT in sgg(*checking([entry | {"file_name": FRAMES[n // 2]} for n, entry in enumerate(found)]))


OTHER_KEYS = [
    (FRAMES, [1, 2, 3, 4], FRAMES),
    (CAMERAS, [1, 2, 3, 4], [name.replace("/", "\\") for name in CAMERAS]),
    (["4.jpg", "3.jpg", "2.jpg", "1.jpg"], [1, 2, 3, 4], [4, 3, 2, 1]),  # as YOLO's, which are its files' numbers
    (["04.jpg", "03.jpg", "02.jpg", "01.jpg"], [1, 2, 3, 4], [4, 3, 2, 1]),
    (["4.jpg", "3.jpg", "2.jpg", "1.jpg"], [1, 2, 3, 4], [1, 2, 3, 4]),
    ([None] * 4, ["0999", "1000", "1001", "1002"], [999, 1000, 1001, 1002]),
    ([None] * 4, [1, 2, 3, 4], ["1.0", "2.0", "3.0", "4.0"]),
    ([None] * 4, ["a", "b", "c", "d"], ["a.jpg", "b.jpg", "c.jpg", "d.jpg"]),
]


@pytest.mark.parametrize(("files", "ids", "keys"), OTHER_KEYS)
def test_detections_under_other_keys(files, ids, keys):
    assert PERFECT in sgg(*checking(results(frames(files, ids), keys)))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda images: results(images, [4, 3, 2, 1]), "the boxes of image 1 are under the id 4"),
        (lambda images: results(images, [0, 1, 2, 3]), "the boxes of image 1 are under the id 0"),
        (lambda images: whole_file(images, [4, 3, 2, 1], ["w.jpg", "x.jpg", "y.jpg", "z.jpg"]), "other files"),
        (lambda images: whole_file(images, [5, 6, 7, 8], FRAMES[:1] * 2 + FRAMES[2:]), "could be"),
        (lambda images: whole_file(images, [1, 1, 3, 4], FRAMES), "the id 1 is given to"),
        (lambda images: whole_file(images, [1, 2, 3, 4], FRAMES, width=320, height=240), "320x240"),
    ],
)
def test_detections_of_other_images_are_refused(content, cause):
    assert cause in refusal(*checking(content(frames(FRAMES))))


def test_detections_on_smaller_copies_are_named_as_such():
    images = frames(FRAMES)
    halved = [image | {"boxes": [[corner / 2 for corner in box] for box in image["boxes"]]} for image in images]
    assert "320x240" in refusal(*checking(whole_file(halved, [4, 3, 2, 1], FRAMES, width=320, height=240)))
    assert "in the original pixels" in refusal(*checking(results(halved, [1, 2, 3, 4])))


def test_detections_of_another_camera_with_the_same_ids_are_refused():
    images = frames([f"cam1/{name}" for name in FRAMES])
    others = [image | {"boxes": [[5, 400, 50, 450], [5, 5, 50, 50]]} for image in images]
    assert "other ids or folders" in refusal(*checking(whole_file(others, [1, 2, 3, 4], [f"cam2/{n}" for n in FRAMES])))


def test_photographs_without_annotations_take_no_detections_by_a_number():
    images = frames(["1.jpg", "2.jpg", "3.jpg", "4.jpg"], ids="abcd")
    bare = [image | {"boxes": [], "labels": [], "relations": []} for image in images]
    split = read_json_split(data_set(Path("data.json"), bare))
    with pytest.raises(InputError, match="no detection for any image"):
        read_detections(write(Path("found.json"), results(images, [1, 2, 3, 4])), split, split.vocabulary, 9)
    named = write(Path("found.json"), whole_file(images, [4, 3, 2, 1], [image["file"] for image in images]))
    assert read_detections(named, split, split.vocabulary, 9)[0].boxes.tolist() == images[0]["boxes"]


def scoring(images, keys, task="sgdet"):
    graph = {"bbox_labels": [1, 2], "bbox_scores": [1, 1], "rel_pairs": [[0, 1]], "rel_all_scores": [[0, 1]]}
    graphs = {key: graph | {"bbox": image["boxes"]} for image, key in zip(images, keys, strict=True)}
    files = ["--ground-truth", "data.json", "--predictions", write(Path("graphs.json"), graphs)]
    return ["score", *files, "--task", task, "--output", "metrics.json"]


@pytest.mark.parametrize("task", ["predcls", "sgdet"])
@pytest.mark.parametrize(("files", "ids", "keys"), OTHER_KEYS)
def test_predictions_under_other_keys(files, ids, keys, task):
    sgg(*scoring(frames(files, ids), keys, task))
    assert read("metrics.json")["metrics"]["R@20"] == 1


def test_predictions_of_other_images_are_refused():
    images = frames(FRAMES)
    assert "the boxes of image 1 are under the id 4" in refusal(*scoring(images, [4, 3, 2, 1]))
    frames(CAMERAS)
    assert "no prediction for image" in refusal(*scoring(images[:2], ["1.jpg", "2.jpg"]))


def test_scoring_counts_what_it_passes_over_and_all_that_is_faulty():
    images = frames(FRAMES)
    data_set(Path("data.json"), [images[0], images[1] | {"relations": []}])
    last_line = sgg(*scoring(images, [1, 2, 3, 4])).splitlines()[-1]
    assert "2 predictions for other images" in last_line and "1 images without relations" in last_line

    command = scoring(frames(FRAMES), [1, 2, 3, 4])
    graphs = read("graphs.json")
    graphs["2"]["bbox_labels"] = [0, 1]
    graphs["4"]["rel_pairs"] = [[0, 2]]
    write(Path("graphs.json"), graphs)
    message = refusal(*command)
    assert "image 2: label 0" in message and "2 images have a fault: 2, 4" in message
    data_set(Path("data.json"), [images[0], images[2]])
    assert "2 predictions for other images" in sgg(*command)
