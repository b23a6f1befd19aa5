"""What `sgg convert` does with ids, with other layouts of COCO, and with bad records."""

from pathlib import Path

import pytest
from helpers import read, refusal, sgg, write
from small_sets import LISTS, data_set, enter_case, scene, with_files

CSV_HEADER = "ImageID,LabelName1,LabelName2,XMin1,XMax1,YMin1,YMax1,XMin2,XMax2,YMin2,YMax2,RelationshipLabel"


def write_source(kind, folder, bad):
    """Eight images with their files. Those in `bad` have a predicate that does not exist."""
    images = with_files(folder, [scene(n, relations=[[0, 1, 7 if n in bad else 1]]) for n in range(8)])
    predicates = [image["relations"][0][2] for image in images]
    if kind == "json":
        return [data_set(folder / "source.json", images)]
    if kind == "vrd":
        write(folder / "objects.json", ["mug", "desk"])
        write(folder / "predicates.json", ["on"])
        ends = {"subject": {"category": 0, "bbox": [9, 40, 9, 40]}, "object": {"category": 1, "bbox": [30, 80, 5, 99]}}
        content = {f"{n}.jpg": [ends | {"predicate": p - 1}] for n, p in enumerate(predicates)}
        return [write(folder / "source.json", content), "--images", folder]
    if kind == "coco":
        content = {
            "categories": [{"id": 1, "name": "mug"}],
            "rel_categories": [{"id": 1, "name": "on"}],
            "images": [{"id": n, "file_name": f"{n}.jpg"} for n in range(8)],
            "annotations": [
                {"id": box, "image_id": n, "category_id": 1, "bbox": [9, 9, 30, 30]} for n in range(8) for box in (0, 1)
            ],
            "rel_annotations": [
                {"image_id": n, "subject_id": 0, "object_id": 1, "predicate_id": p} for n, p in enumerate(predicates)
            ],
        }
        return [write(folder / "source.json", content), "--images", folder]
    (folder / "classes.csv").write_text("/m/1,Mug\n")
    (folder / "relationships-description.csv").write_text("1,on\n")
    rows = [f"{n},/m/1,/m/1,0.1,0.5,0.2,0.6,0,1,0.5,1,{p}" for n, p in enumerate(predicates)]
    (folder / "source.csv").write_text("\n".join([CSV_HEADER, *rows]))
    return [folder / "source.csv", "--images", folder]


@pytest.mark.parametrize("kind", ["json", "vrd", "coco", "open-images"])
def test_a_few_bad_records_are_listed_and_many_are_refused(kind, tmp_path):
    output = tmp_path / "out/set.json"
    listing = tmp_path / "out/set.missing.txt"
    command = ["convert", kind, *write_source(kind, tmp_path, bad=range(5)), "--output", output]
    assert "5 of 8 images have a fault" in refusal(*command)
    assert not output.parent.exists()

    write_source(kind, tmp_path, bad=[1])
    (tmp_path / "3.jpg").write_bytes((tmp_path / "3.jpg").read_bytes()[:2000])
    (tmp_path / "5.jpg").unlink()
    printed = sgg(*command)
    assert "Left out 2 faulty" in printed and "Left out 1 missing" in printed
    assert [image["id"] for image in read(output)["images"]] == ["0", "2", "4", "6", "7"]
    listed = listing.read_text()
    bad, cut, absent = listed.splitlines()
    assert bad.startswith("image 1") and "truncated" in cut and absent.startswith("image 5")

    output.unlink()
    write_source(kind, tmp_path, bad=[])
    assert "set.missing.txt: exists already" in refusal(*command)
    assert listing.read_text() == listed and not output.exists()


@pytest.mark.parametrize(
    ("faulty", "one_off", "right"),
    [
        ({"labels": [0, 1]}, {"labels": [1, 1]}, {"labels": [1, 2]}),
        ({"relations": [[0, 1, 0]]}, {"relations": [[0, 1, 1]]}, {"relations": [[0, 1, 2]]}),
        ({"relations": [[1, 2, 1]]}, {"relations": [[1, 1, 1]]}, {"relations": [[0, 1, 1]]}),
    ],
)
def test_a_file_that_counts_one_off_is_refused_although_few_images_show_it(faulty, one_off, right, tmp_path):
    def command(other_images):
        images = [scene(0, **faulty)] + [scene(n, **other_images) for n in range(1, 8)]
        source = data_set(tmp_path / "source.json", images, predicate_classes=["on", "under"])
        return ["convert", "json", source, "--output", tmp_path / "out.json"]

    assert "look one off too" in refusal(*command(one_off))
    assert "Left out 1 faulty" in sgg(*command(right))


@pytest.mark.parametrize("key", ["category", "predicate"])
def test_a_vrd_file_that_counts_from_one_is_refused(key, tmp_path):
    def relation(category=1, predicate=1):
        end = {"category": category, "bbox": [9, 40, 9, 40]}
        return {"subject": end, "object": end, "predicate": predicate}

    write(tmp_path / "objects.json", ["mug", "desk"])
    write(tmp_path / "predicates.json", ["on", "under"])
    content = {"0.jpg": [relation(**{key: 2})], "1.jpg": [relation()], "2.jpg": [relation()]}
    sizes = write(tmp_path / "sizes.json", {name: {"width": 128, "height": 96} for name in content})
    source = write(tmp_path / "source.json", content)
    message = refusal("convert", "vrd", source, "--sizes", sizes, "--output", tmp_path / "out.json")
    assert f"{key} 2 is not" in message and "look one off too" in message


@pytest.mark.parametrize(
    ("fields", "is_refused"),
    [
        ({"boxes": [[50, 50, 20, 20], [5, 5, 50, 50]]}, True),
        ({"boxes": [[0.1, 0.1, 0.5, 0.5], [0.2, 0.2, 0.9, 0.9]]}, True),
        ({"boxes": [[5, 5, 900, 50], [5, 5, 50, 50]]}, True),
        ({"boxes": [[5, 5, 90, 120], [5, 5, 50, 50]]}, True),
        ({"boxes": [[5, 5, 60, 60], [5, 5, 50, 50]], "width": 96, "height": 128}, True),
        ({"labels": ["far outside", "swapped"]}, False),  # the words of a message do not decide
    ],
)
def test_a_third_of_the_images_may_be_faulty_unless_their_boxes_do_not_fit(fields, is_refused, tmp_path):
    images = with_files(tmp_path, [scene(n) for n in range(30)])
    for image in images[:10]:
        image.update(fields)
    command = ["convert", "json", data_set(tmp_path / "source.json", images), "--output", tmp_path / "out.json"]
    if is_refused:
        assert "10 of 30 images have boxes that do not fit" in refusal(*command)
    else:
        assert "Left out 10 faulty" in sgg(*command)


def test_vrds_one_bad_training_image(real_data, tmp_path):
    folder = real_data / "vrd_train"
    output = tmp_path / "train.json"
    sizes = ["--sizes", folder / "train_image_metadata.json"]
    printed = sgg("convert", "vrd", folder / "annotations_train.json", *sizes, "--output", output)
    assert "3,999 images, 30,352 relations" in printed
    assert "far outside the 500x374 image" in (tmp_path / "train.missing.txt").read_text()


def test_roboflows_parent_category(tmp_path, monkeypatch):
    enter_case("roboflow-dummy-category", tmp_path, monkeypatch)
    sgg("convert", "coco", "coco.json", "--output", "data.json")
    assert read("data.json")["object_classes"] == ["mug", "desk"]
    assert "R 100.00 and mR 100.00 with their" in sgg("check-data", "data.json", "--detections", "detections.json")


@pytest.mark.parametrize(("mug", "desk"), [(2, 1), (0, 1), (1, 0), (3, 90), (2, 3)])
def test_detections_may_keep_the_sources_ids(mug, desk, tmp_path, monkeypatch):
    enter_case("roboflow-dummy-category", tmp_path, monkeypatch)
    content = read("coco.json")
    found = read("detections.json")
    content["categories"] = [{"id": mug, "name": "mug"}, {"id": desk, "name": "desk"}]
    for entry in (*content["annotations"], *found):
        entry["category_id"] = {1: mug, 2: desk}[entry["category_id"]]
    printed = sgg("convert", "coco", write(Path("coco.json"), content), "--output", "data.json")
    assert ("classes are renumbered" in printed) == ({mug, desk} != {1, 2})
    check = ["check-data", "data.json", "--detections"]
    assert "R 100.00 and mR 100.00 with their" in sgg(*check, write(Path("source ids.json"), found))
    if {mug, desk} != {1, 2}:
        assert "R 100.00 and mR 100.00 with their" in sgg(*check, "detections.json")  # by our labels


def test_relations_in_a_file_of_their_own(tmp_path, monkeypatch):
    enter_case("coco-with-separate-relations", tmp_path, monkeypatch)
    assert "name that with --predicates" in refusal("convert", "coco", "train.json", "--output", "data.json")
    sgg("convert", "coco", "train.json", "--predicates", "rel.json", "--output", "data.json")
    content = read("data.json")
    assert {key: content[key] for key in LISTS} == LISTS
    assert [(image["labels"], image["relations"]) for image in content["images"]] == [([1, 2], [[0, 1, 1]])] * 3


def test_one_bad_line_of_sizes_costs_one_image(tmp_path):
    source, *_ = write_source("vrd", tmp_path, bad=[])
    rows = [f"{n}.jpg,{'wide' if n == 2 else 1000},96.0" for n in range(8)]
    (tmp_path / "sizes.csv").write_text("\n".join(["file,width,height", *rows]))
    printed = sgg("convert", "vrd", source, "--sizes", tmp_path / "sizes.csv", "--output", tmp_path / "set.json")
    assert "7 images" in printed and "line 4: 'width' must be a whole number" in printed
