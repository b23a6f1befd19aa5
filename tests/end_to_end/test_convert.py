"""Converting and checking data sets."""

import pytest
from helpers import edited, read, refusal, sgg, write
from PIL import Image

from maskrcnn_benchmark.cli.main import main

HEADER = "ImageID,LabelName1,LabelName2,XMin1,XMax1,YMin1,YMax1,XMin2,XMax2,YMin2,YMax2,RelationshipLabel"
ROWS = [
    "00a1b2c3d4e5f607,/m/1,/m/2,0.1,0.5,0.2,0.6,0,1,0.5,1,on",
    "00a1b2c3d4e5f607,/m/2,/m/1,0,1,0.5,1,0.1,0.5000000000000001,0.2,0.6,under",
    "00a1b2c3d4e5f607,/m/1,/m/wood,0.1,0.5,0.2,0.6,0.1,0.5,0.2,0.6,is",
    "ffffffffffffffff,/m/1,/m/2,0.1,0.5,0.2,0.6,0,1,0.5,1,on",
]


def coco():
    return {
        "categories": [{"id": 42, "name": "café"}, {"id": 0, "name": "__background__"}, {"id": 7, "name": "cup"}],
        "rel_categories": [{"id": 0, "name": "in"}, {"id": 5, "name": "near"}],
        "images": [{"id": 3, "file_name": "a.jpg", "width": 200, "height": 100}],
        "annotations": [
            {"id": 90, "image_id": 3, "category_id": 7, "bbox": [10, 20, 30.5, 40]},
            {"id": 11, "image_id": 3, "category_id": 42, "bbox": [0, 0, 150, 90]},
        ],
        "rel_annotations": [{"subject_id": 90, "predicate_id": 0, "object_id": 11, "image_id": 3}],
    }


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "images").mkdir()
    for name in ("a.jpg", "00a1b2c3d4e5f607.jpg"):
        Image.new("RGB", (200, 100)).save(tmp_path / "images" / name)
    (tmp_path / "classes-vrd.csv").write_text("/m/1,Cup\n/m/2,Table\n")
    (tmp_path / "relationships-description.csv").write_text("on,on (top of)\nis,is\nunder,under\n")
    return tmp_path


def convert(kind, file, *more):
    return ["convert", kind, file, "--output", file.parent / "out/set.json", *more]


def test_coco(folder):
    command = convert("coco", write(folder / "coco.json", coco()), "--images", folder / "images")
    sgg(*command)
    image = {
        "id": "3",
        "file": "../images/a.jpg",
        "width": 200,
        "height": 100,
        "boxes": [[10, 20, 40.5, 60], [0, 0, 150, 90]],
        "labels": [2, 1],
        "relations": [[0, 1, 1]],
    }
    expected = {"object_classes": ["café", "cup"], "predicate_classes": ["in", "near"], "images": [image]}
    assert read(folder / "out/set.json") == expected | {"category_ids": [42, 7]}
    assert "exists already" in refusal(*command)


@pytest.mark.parametrize(
    ("table", "change", "cause"),
    [
        ("rel_annotations", {"object_id": 1}, "relation 0: its object_id 1 is not an annotation of image 3"),
        ("rel_annotations", {"predicate_id": 1}, "is not in 'rel_categories'"),
        ("annotations", {"id": 11}, "the id 11 is given twice"),
        ("annotations", {"bbox": [10, 20, 900, 40]}, "far outside"),
        ("images", {"width": 100, "height": 200}, "is 200x100, but is recorded as 100x200"),
        ("images", {"file_name": "b.jpg"}, "no image is left"),
    ],
)
def test_bad_coco(folder, table, change, cause):
    content = coco()
    content[table][0] |= change
    assert cause in refusal(*convert("coco", write(folder / "coco.json", content), "--images", folder / "images"))
    assert not (folder / "out").exists()


def test_vrd(folder):
    cup = {"category": 0, "bbox": [20, 60, 10, 40]}
    table = {"category": 1, "bbox": [50, 99, 0, 199]}
    file = write(folder / "annotations.json", {"a.jpg": [{"subject": cup, "predicate": 1, "object": table}] * 2})
    write(folder / "objects.json", ["cup", "table"])
    write(folder / "predicates.json", ["near", "on"])
    assert "has no size; give --images or --sizes" in refusal(*convert("vrd", file))
    (folder / "sizes.csv").write_text("file,width,height\na.gif,200,100\n")
    sgg(*convert("vrd", file, "--sizes", folder / "sizes.csv"))
    [image] = read(folder / "out/set.json")["images"]
    assert (image["boxes"], image["labels"]) == ([[10, 20, 40, 60], [0, 50, 199, 99]], [1, 2])
    assert (image["id"], image["width"], image["relations"]) == ("a", 200, [[0, 1, 2]] * 2)


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text,
        lambda text: "My relations; checked\n\n" + text.replace("ImageID", "Image ID"),
        lambda text: "sep=;\n" + text.replace(",", ";").replace(".", ","),
        lambda text: "\ufeff" + text.replace("\n", "\r\n") + "\r\n,,,,,,,,,,,\r\n",
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: '"' + text.replace(",", '","').replace("\n", '"\n"') + '"',
    ],
)
def test_open_images_however_it_was_saved(folder, saved):
    (folder / "vrd.csv").write_bytes(saved("\n".join([HEADER, *ROWS])).encode())
    printed = sgg(*convert("open-images", folder / "vrd.csv", "--images", folder / "images"))
    assert "Read 3 relations on 2 images. Set aside 1 `is`" in printed and "Left out 1 missing" in printed
    content = read(folder / "out/set.json")
    [image] = content["images"]
    assert (content["object_classes"], content["predicate_classes"]) == (["Cup", "Table"], ["on", "under"])
    assert (image["boxes"], image["relations"]) == ([[20, 20, 100, 60], [0, 50, 199, 99]], [[0, 1, 1], [1, 0, 2]])
    assert (folder / "out/set.missing.txt").read_text() == f"image ffffffffffffffff: is not in {folder / 'images'}\n"


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("ffffffffffffffff", "1.23457E+15", "line 5: '1.23457E+15' is no image id"),
        ("ffffffffffffffff", "12345678901234", "lost its leading zeros"),
        ("0.1,0.5,0.2", "100,500,200", "fractions between 0 and 1"),
        ("0.1,0.5,0.2", "0,1,0,5,0,2", "line 2: has 15 cells"),
        ("XMax2", "Right", "needs a header with one column XMax2"),
        ("under", "below", "'below' is not in"),
    ],
)
def test_a_damaged_csv(folder, old, new, cause):
    (folder / "vrd.csv").write_text("\n".join([HEADER, *ROWS]).replace(old, new))
    assert cause in refusal(*convert("open-images", folder / "vrd.csv", "--images", folder / "images"))


def test_the_public_samples(real_data, tmp_path):
    vrd = real_data / "samples/vrd"
    open_images = real_data / "samples/open_images_csv"
    sizes = ["--sizes", vrd / "test_image_metadata.json"]
    sgg("convert", "vrd", vrd / "annotations_test.json", *sizes, "--output", tmp_path / "vrd.json")
    counts = [len(image["relations"]) for image in read(tmp_path / "vrd.json")["images"]]
    assert sum(counts) == 7638
    assert len(counts) - counts.count(0) == 955

    file = open_images / "challenge-2019-validation-vrd.csv"
    images = open_images / "images"
    printed = sgg("convert", "open-images", file, "--images", images, "--output", tmp_path / "oi.json")
    assert "Read 1,418 relations on 625 images" in printed and "Left out 616 missing" in printed
    assert "No problems" in sgg("check-data", tmp_path / "oi.json")


def test_check_data_lists_every_problem(shapes, tmp_path, capsys):
    def spoil(content):
        first, second, third, fourth, fifth, *_ = content["images"]
        first["labels"][0] = 0
        first["relations"][0][1] = 99
        second["file"] = "absent.png"
        third["width"] += 1
        del fourth["height"]
        content["images"] += [fifth, read(tmp_path / "train.json")["images"][0]]

    train = edited(shapes / "shapes/train.json", tmp_path / "train.json", lambda _: None)
    test = edited(shapes / "shapes/test.json", tmp_path / "test.json", spoil)
    assert main(["check-data", str(train), str(test)]) == 1
    problems = [line for line in capsys.readouterr().out.splitlines() if line.startswith("problem: ")]
    ids = [image["id"] for image in read(test)["images"]]
    causes = [
        (0, "label 0"),
        (0, "box 99"),
        (3, "'height'"),
        (4, "twice"),
        (1, "absent.png"),
        (2, "recorded as"),
        (-1, "also in"),
    ]
    for line, (image, cause) in zip(problems, causes, strict=True):
        assert f"image {ids[image]}: " in line and cause in line


def test_the_best_recall_that_detections_allow(tmp_path):
    """Box 1 is found under a wrong label, and box 3 not at all."""
    boxes = [[0, 0, 9, 9], [20, 0, 29, 9], [40, 0, 49, 9], [60, 0, 69, 9]]
    image = {"id": 1, "width": 99, "height": 99, "boxes": boxes, "labels": [1] * 4}
    image["relations"] = [[0, 2, 1], [0, 1, 1], [0, 3, 1], [2, 0, 2]]
    data = write(
        tmp_path / "set.json", {"object_classes": ["a", "b"], "predicate_classes": ["p", "q"], "images": [image]}
    )
    found = [
        {"image_id": 1, "category_id": label, "score": 1, "bbox": [20 * n, 0, 9, 9]}
        for n, label in enumerate([1, 2, 1])
    ]
    printed = " ".join(sgg("check-data", data, "--detections", write(tmp_path / "found.json", found)).split())
    assert "R 50.00 and mR 66.67 with their labels" in printed and "R 75.00 and mR 83.33 with every" in printed
    assert "p 3 75.00 q 1 25.00" in printed
