"""Lists of names, however they are saved and spelt."""

from pathlib import Path

import pytest
from helpers import read, refusal, sgg, write
from miniatures import lay_out_gqa, lay_out_psg
from small_sets import data_set, scene

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.data.readers.name_lists import read_names

BACKGROUNDS = ["background", "__background__", "_background_", "BG", "<Background>", "N/A"]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("sizes.csv").write_text("file,width,height\n1.jpg,640,480\n2.jpg,640,480\n")


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("a.txt", "person\ncafé table\n7 up"),
        ("a.TXT", "\ufeff# Mine\r\nperson \r\n\r\ncafe\u0301\xa0table\r\n7 up\r\n"),
        ("a.names", "_background_\nperson\ncafé table\n7 up\n"),
        ("a.txt", "[background]\nperson\ncafé table\n7 up\n"),
        ("a.txt", "person, café table, 7 up\n"),
        ("a.txt", "0: person\n1: café table\n2: 7 up\n"),
        ("a.txt", "1 person\n2 café table\n4 7 up\n"),
        ("a.txt", "- person\n- café table\n- 7 up\n"),
        ("a.txt", "['person', 'café table', '7 up']"),
        ("a.txt", '"person",\n"café table",\n"7 up"'),
        ("a.csv", "person,\ncafé table,\n7 up,\n,\n"),
        ("a.csv", "person;café table;7 up"),
        ("a.csv", "Name\nperson\ncafé table\n7 up\n"),
        ("a.csv", "Count;Class Name;ID\n5;7 up;3\n9;person;1\n1;café table;2\n"),
        ("a.csv", "My classes\n\nid,name\n1,person\n2,café table\n3,7 up\n"),
        ("a.csv", "0,BG\n1,person\n2,café table\n3,7 up\n"),
        ("a.json", '["person", "café table", "7 up"]'),
        ("a.json", '{"10": "7 up", "1": "person", "2": "café table"}'),
        ("a.json", '{"café table": 2, "__background__": 0, "person": 1, "7 up": 3}'),
        ("a.json", '[{"id": 2, "name": "café table"}, {"id": 1, "name": "person"}, {"id": 7, "name": "7 up"}]'),
        ("a.json", '{"object_classes": ["person", "café table", "7 up"], "predicate_classes": ["on"]}'),
        ("a.yaml", "nc: 3\nnames:\n  0: person\n  1: café table\n  2: 7 up\n"),
        ("a.yaml", "names: [person, café table, 7 up]\n"),
    ],
)
def test_a_file_of_names(file, text, tmp_path):
    (tmp_path / file).write_bytes(text.encode())
    assert read_names(tmp_path / file) == ("person", "café table", "7 up")


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("a.txt", "\n", "has no names"),
        ("a.txt", "cat\ndog\ncat \n", "list 'cat' 2 times"),
        ("a.txt", "item {\n id: 1\n name: 'cat'\n}\n", "line 1, 'item {', is no name"),
        ("a.csv", "/m/1,cat\n/m/2,dog\n", "a header that has a column name"),
        ("a.csv", "id,name\n1,cat\n2\n", "line 3 has 1 cells"),
        ("a.csv", "id,name\n1,cat\n1,dog\n", "have the number 1"),
        ("a.json", '["cat", null]', "entry 1 of the object classes must be a name"),
        ("a.json", '{"predicate_classes": ["on"]}', "hold one as 'object_classes'"),
    ],
)
def test_an_unclear_file_of_names(file, text, cause, tmp_path):
    (tmp_path / file).write_text(text)
    with pytest.raises(InputError) as refusal:
        read_names(tmp_path / file)
    assert file in str(refusal.value) and cause in str(refusal.value)


def converting(kind, source, *more):
    return ["convert", kind, source, "--sizes", "sizes.csv", "--output", "out.json", *more]


def converted():
    """The two lists, and every triplet by name."""
    content = read("out.json")
    objects, predicates = content["object_classes"], content["predicate_classes"]
    triplets = []
    for image in content["images"]:
        names = [objects[label - 1] for label in image["labels"]]
        for subject, object_, predicate in image["relations"]:
            triplets.append(f"{names[subject]} {predicates[predicate - 1]} {names[object_]}")
    return objects, predicates, triplets


RIDING = (["person", "horse"], ["riding"], ["person riding horse"])


def vrd(objects, predicates, subject=0, object_=1, predicate=0):
    write(Path("objects.json"), objects)
    write(Path("predicates.json"), predicates)
    relation = {
        "predicate": predicate,
        "subject": {"category": subject, "bbox": [1, 50, 1, 50]},
        "object": {"category": object_, "bbox": [20, 90, 20, 80]},
    }
    return converting("vrd", write(Path("vrd.json"), {"1.jpg": [relation]}))


@pytest.mark.parametrize("background", BACKGROUNDS)
def test_a_vrd_list_with_a_background(background):
    assert f"start with {background!r}" in refusal(*vrd([background, "person", "horse"], ["riding"]))
    assert "start with 'no relation'" in refusal(*vrd(["person", "horse"], ["no relation", "riding"]))
    sgg(*vrd([background, "person", "horse"], ["no_relation", "riding"], 1, 2, 1))  # these ids count it
    assert converted() == RIDING and read("out.json")["category_ids"] == [1, 2]


def test_a_real_class_may_be_called_background():
    sgg(*vrd(["background", "horse"], ["behind"]))
    assert converted() == (["background", "horse"], ["behind"], ["background behind horse"])
    images = [scene(n, labels=["background", "mug"]) for n in range(5)] + [scene(5, labels=["mug", "zebra"])]
    sgg(
        "convert",
        "json",
        data_set(Path("named.json"), images, object_classes=None),
        "--split",
        1,
        1,
        1,
        "--output",
        "s",
    )
    assert "No problems" in sgg("check-data", "s/train.json", "s/val.json", "s/test.json")


def test_an_unused_class_amid_the_others_stays():
    sgg(*vrd(["person", "background", "N/A", "horse", "void"], ["riding"], 0, 3))
    assert converted() == (["person", "background", "horse"], ["riding"], ["person riding horse"])


def test_vrd_lists_as_text():
    Path("classes.txt").write_text("1 person\n2 horse\n")
    Path("predicates.txt").write_text("riding \r\n")
    sgg(*vrd([], [], 1, 2), "--classes", "classes.txt", "--predicates", "predicates.txt")
    assert converted() == RIDING


@pytest.mark.parametrize("background", BACKGROUNDS)
def test_a_coco_file_with_a_background(background):
    content = {
        "categories": [{"id": n, "name": name} for n, name in enumerate([background, " person", "horse"])],
        "images": [{"id": 1, "file_name": "1.jpg"}],
        "annotations": [{"id": n, "image_id": 1, "category_id": n, "bbox": [n, 5, 20, 20]} for n in (1, 2)],
    }
    relations = {
        "rel_categories": [{"id": 0, "name": "no relation"}, {"id": 1, "name": "riding"}],
        "rel_annotations": [{"image_id": 1, "subject_id": 1, "object_id": 2, "predicate_id": 1}],
    }
    sgg(*converting("coco", write(Path("coco.json"), content | relations)))
    assert converted() == RIDING

    Path("out.json").unlink()
    command = converting("coco", write(Path("coco.json"), content), "--predicates", "rel.json")
    write(Path("rel.json"), {"train": {"1": [[0, 1, 0]]}, "rel_categories": [background, "riding"]})
    assert f"start with {background!r}" in refusal(*command)
    write(Path("rel.json"), {"train": {"1": [[0, 1, 1]]}, "rel_categories": [background, "riding"]})
    sgg(*command)
    assert converted() == RIDING


@pytest.mark.parametrize(
    "lists", [{"object_classes": ["Background", "mug", "desk"]}, {"predicate_classes": ["no_relation", "on"]}]
)
def test_our_lists_with_a_background(lists):
    path = data_set(Path("set.json"), [scene(0)], **lists)
    assert "leave it out" in refusal("check-data", path)
    path.write_text(path.read_text().replace('"images": [', '"images": [\n'))  # nearly as a converter writes it
    assert "leave it out" in refusal("check-data", path)
    assert "leave it out" in refusal("convert", "json", path, "--output", "out.json")


def test_the_benchmarks_lists(tmp_path):
    lay_out_gqa(tmp_path)
    write(Path("names.json"), {"ind_to_classes": ["mug", "desk", "lamp"], "ind_to_predicates": ["bg", "on", "by"]})
    command = ["convert", "gqa200", "gqa200/GQA_200_Test.json", "--classes", "names.json", "--output", "out.json"]
    assert "'ind_to_classes' must start with the background" in refusal(*command)

    lay_out_psg(tmp_path)
    write(Path("psg.json"), read("psg/psg.json") | {"thing_classes": ["background", "cup"]})
    assert "start with 'background'" in refusal("convert", "psg", "psg.json", "--output", "psg")

    folder = Path("openimages/open_image_v6/annotations")
    write(folder / "categories_dict.json", {"obj": ["bg", "mug", "desk"], "rel": ["on"]})
    image = {"img_fn": "a", "img_size": [128, 96], "bbox": scene(0)["boxes"], "det_labels": [0, 1], "rel": [[0, 1, 0]]}
    write(folder / "vrd-test-anno.json", [image])
    assert "start with 'bg'" in refusal("check-data", "openimage_v6_test", "--root", ".", "--no-images")


def raw_visual_genome(classes, *more):
    def entry(number, name):
        return {"object_id": number, "name": name, "x": 12, "y": 20, "w": 100, "h": 50}

    images = [
        {"image_id": n, "relationships": [{"predicate": verb, "subject": entry(1, "man"), "object": entry(2, name)}]}
        for n, verb, name in [(1, "riding", "horse"), (2, "next to", "tennis ball")]
    ]
    source = write(Path("relationships.json"), images)
    return converting("visual-genome", source, "--classes", write(Path("list.json"), classes), *more)


@pytest.mark.parametrize("ball", ["tennis_ball", "Tennis-Ball"])
def test_listed_names_in_another_spelling(ball):
    predicates = write(Path("predicates.json"), ["__background__", "RIDING", "next_to"])
    printed = sgg(*raw_visual_genome(["background", "man", "horse", ball], "--predicates", predicates))
    assert f"{ball!r} for 'tennis ball'" in printed
    assert converted() == (["man", "horse", ball], ["RIDING", "next_to"], ["man RIDING horse", f"man next_to {ball}"])


def test_listed_names_that_match_nothing():
    assert "Did you mean man?" in refusal(*raw_visual_genome(["mann", "zebra"]))
    printed = sgg(*raw_visual_genome(["man", "horse", "tenis ball"]))
    assert "'tenis ball'. Did you mean tennis ball?" in printed and "2 of 3 classes" in printed
    assert "1 relations with other names" in printed.splitlines()[-1]


@pytest.mark.parametrize(
    ("classes", "predicates"),
    [
        ("Code,Name\n/m/1,person\n/m/2,horse\n", "id,name\nriding,riding\nis,is\n"),
        ("DisplayName;LabelName\nperson;/m/1\nhorse;/m/2\n", "Riding,rides,9\nIs,is,4\n"),
    ],
)
def test_open_images_descriptions(classes, predicates):
    Path("Classes.CSV").write_text(classes)
    Path("relationships-description.csv").write_text(predicates)
    header = "ImageID,LabelName1,LabelName2,XMin1,XMax1,YMin1,YMax1,XMin2,XMax2,YMin2,YMax2,RelationshipLabel"
    rows = [f"1,/m/1,/m/2,0.1,0.5,0.2,0.6,0,1,0.5,1,{predicate}" for predicate in ("riding", "IS")]
    Path("vrd.csv").write_text("\n".join([header, *rows]))
    printed = sgg(*converting("open-images", "vrd.csv"))
    assert str(converted()).lower() == str(RIDING) and "1 attributes" in printed.splitlines()[-1]


LISTS = {"object_classes": ["coffee mug", "desk"], "predicate_classes": ["on top of", "under"]}


def test_labels_and_detections_in_another_spelling():
    image = scene(0, labels=["Coffee_Mug", "desk"], relations=[[0, 1, "on_top_of"]])
    found = [
        {"image_id": 0, "category_name": name, "bbox": [x1, y1, x2 - x1, y2 - y1], "score": 0.9}
        for name, (x1, y1, x2, y2) in zip(["coffee-mug", "desk"], image["boxes"], strict=True)
    ]
    for record in (scene(0), image):
        path = data_set(Path("set.json"), [record], LISTS)
        printed = sgg("check-data", path, "--detections", write(Path("found.json"), found))
        assert "R 100.00 and mR 50.00 with their labels" in printed
    repeated = {"categories": [{"id": 1, "name": "desk"}, {"id": 1, "name": "coffee mug"}]}
    write(Path("found.json"), repeated | {"annotations": [entry | {"category_id": 1} for entry in found]})
    assert "the id 1 is given to" in refusal("check-data", path, "--detections", "found.json")


def test_two_spellings_without_a_list_are_named():
    path = data_set(Path("set.json"), [scene(0, labels=["coffee mug", "coffee_mug"])], object_classes=None)
    assert "'coffee mug' and 'coffee_mug' are two classes" in sgg("check-data", path)


def scoring(fields, truth=None):
    graph = {"bbox": scene(0)["boxes"], "bbox_labels": [1, 2], "bbox_scores": [1, 1], "rel_pairs": [[0, 1]]}
    graphs = write(Path("graphs.json"), {"0": graph | {"rel_all_scores": [[0, 0.9, 0.1]]} | fields})
    files = ["--ground-truth", truth or data_set(Path("set.json"), [scene(0)], LISTS), "--predictions", graphs]
    return ["score", *files, "--task", "sgdet", "--output", "metrics.json"]


@pytest.mark.parametrize(
    "fields",
    [
        {"object_classes": ["desk", "coffee mug"], "bbox_labels": [2, 1]},
        {"predicate_classes": ["under", "on top of"], "rel_all_scores": [[0, 0.1, 0.9]]},
        {"object_classes": ["__background__", "Coffee_Mug", "Desk"], "predicate_classes": ["bg", "on_top_of", "under"]},
        {"task": "SGDet", "rel_pairs_cut": "false"},
    ],
)
def test_the_lists_in_predictions(fields):
    sgg(*scoring(fields), "--zero-shot", write(Path("unseen.json"), [["Coffee_Mug", "desk", "on_top_of"]]))
    measured = read("metrics.json")["metrics"]
    assert measured["R@20"] == measured["zR@20"] == 1


def test_zero_shot_numbers_need_lists():
    image = scene(0, labels=["coffee mug", "desk"], relations=[[0, 1, "on top of"], [1, 0, "under"]])
    command = scoring(LISTS, data_set(Path("named.json"), [image], {}))
    assert "write names" in refusal(*command, "--zero-shot", write(Path("unseen.json"), [[1, 2, 1]]))
