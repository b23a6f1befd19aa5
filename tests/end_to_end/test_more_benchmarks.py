"""GQA-200, PSG and raw Visual Genome: as catalogue data sets, and in `sgg convert`."""

import pytest
from helpers import NO_PIXELS, read, refusal, sgg, tiny, write
from miniatures import lay_out_gqa, lay_out_psg
from PIL import Image

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.data.catalog import Catalog
from maskrcnn_benchmark.data.image_checks import check_image_files


@pytest.fixture
def root(tmp_path):
    lay_out_gqa(tmp_path)
    lay_out_psg(tmp_path)
    return tmp_path


def ids(root, name):
    return Catalog(root).read(name).ids.tolist()


def test_gqa_validates_on_training_images(root):
    assert (ids(root, "GQA_200_val"), ids(root, "GQA_200_train")) == (["0"], ["1", "2", "3", "4"])
    test = Catalog(root).read("GQA_200_test")
    assert test.ids.tolist() == ["5", "7"]  # the boxes of 6 are all zeros
    assert test[0].boxes.tolist() == [[5, 10, 40, 40], [0, 30, 127, 95]]
    assert test[0].relations.tolist() == [[0, 1, 1], [0, 1, 1], [0, 1, 2]]
    assert test.vocabulary.objects == ("mug", "desk")


def test_a_files_own_size_counts_and_a_damaged_file_stops_a_run(root):
    Image.new("RGB", (64, 48)).save(root / "gqa200/images/5.jpg")
    test = Catalog(root).read("GQA_200_test")
    assert (test[0].size, test[0].boxes.tolist()) == ((64, 48), [[5, 10, 40, 40], [0, 30, 63, 47]])
    check_image_files(test)
    (root / "gqa200/images/7.jpg").write_bytes(b"")
    with pytest.raises(InputError, match=r"image 7: .*it is empty"):
        check_image_files(Catalog(root).read("GQA_200_test"))


def test_commands_without_a_config_validate_on_as_many_images_as_a_run(root):
    assert Catalog(root).num_val == schema.defaults()["DATASETS.VG_VAL_IMAGES"] == 5000


def test_psg_counts_from_0_and_validates_on_training_images(root):
    assert [ids(root, f"PSG_{part}") for part in ("val", "train", "test")] == [["2"], ["3", "4", "5", "6"], ["0"]]
    test = Catalog(root).read("PSG_test")
    assert [test.vocabulary.objects[label - 1] for label in test[0].labels] == ["cup", "table-merged"]
    assert [test.vocabulary.predicates[predicate - 1] for predicate in test[0].relations[:, 2]] == ["on", "over"]


def test_psgs_results_say_that_they_are_on_boxes(root):
    sgg("convert", "psg", root / "psg/psg.json", "--images", root / "coco", "--output", root / "ours")
    for part in ("train", "val", "test"):
        assert ids(root, f"ours/{part}.json") == ids(root, f"PSG_{part}")
    for names in (["PSG_train", "PSG_test"], ["ours/train.json", "ours/test.json"]):
        data = ["DATASETS.TRAIN", names[0], "DATASETS.VAL", "[]", "DATASETS.TEST", names[1]]
        output = root / "runs" / names[0][:3]
        assert "PSG is scored on boxes" in sgg("train", *tiny(root, output, *NO_PIXELS, *data))
        assert "PSG is scored on boxes" in sgg("report", output, "--format", "latex", "--no-page")


@pytest.mark.parametrize("more", [["--output", "all.json"], ["--output", "parts", "--split", 1, 1, 1]])
def test_psgs_test_images_are_never_mixed_with_the_others(root, monkeypatch, more):
    monkeypatch.chdir(root)
    assert "names its own test images" in refusal("convert", "psg", "psg/psg.json", *more)


def test_bad_files_are_named(root):
    file = root / "gqa200/GQA_200_Test.json"
    content = read(file)
    content["gt_classes_all"][0][0] = 3
    write(file, content)
    scoring = ["score", "--root", root, "--task", "predcls", "--predictions", "none", "--ground-truth", "GQA_200_test"]
    assert "GQA_200_Test.json: image 5.jpg: label 3 is not between 1 and 2" in refusal(*scoring)
    assert "Left out 1 faulty" in sgg("convert", "gqa200", file, "--output", root / "gqa.json")
    write(file, content | {"img_info_all": []})
    assert "filenames_all 3, img_info_all 0" in refusal(*scoring)
    assert "`sgg convert gqa200` reads it" in refusal("convert", "psg", file, "--output", root / "psg.json")
    other = write(root / "other.json", {"a": 1})
    assert "has no 'thing_classes'" in refusal("convert", "psg", other, "--output", root / "psg.json")
    assert "is not a list of images" in refusal("convert", "visual-genome", other, "--output", root / "vg.json")


def test_raw_visual_genome(tmp_path):
    def relationship(subject, predicate, object_):
        return {"subject": subject, "predicate": predicate, "object": object_}

    man = {"object_id": 7, "name": "Man", "x": 1, "y": 2, "w": 30, "h": 40}
    man_again = {"object_id": 7, "names": ["man"], "x": 3, "y": 2, "w": 28, "h": 40}
    horse, hat = (
        {"object_id": n, "names": [name], "x": 5, "y": 5, "w": n, "h": 9} for n, name in ((8, "horse"), (9, "hat"))
    )
    first = [relationship(man, "ON", horse), relationship(man_again, " on", horse), relationship(man, "wears", hat)]
    images = [
        {"image_id": 1, "relationships": first},
        {"image_id": 2, "relationships": [relationship(horse, "by", man)]},
    ]
    file = write(tmp_path / "relationships.json", images)
    command = ["convert", "visual-genome", file, "--output"]
    assert "image_data.json is not beside it" in refusal(*command, tmp_path / "out.json")
    write(tmp_path / "image_data.json", [{"image_id": n, "width": 80, "height": 60} for n in (1, 2)])

    sgg(*command, tmp_path / "frequent.json", "--most-frequent", 2, 1)
    content = read(tmp_path / "frequent.json")
    assert (content["object_classes"], content["predicate_classes"]) == (["horse", "man"], ["on"])
    first, second = content["images"]
    assert (first["boxes"], first["labels"]) == ([[1, 2, 31, 42], [5, 5, 13, 14]], [2, 1])
    assert (first["relations"], second["relations"]) == ([[0, 1, 1], [0, 1, 1]], [])

    sgg(*command, tmp_path / "listed.json", "--predicates", write(tmp_path / "list.json", ["By", "wears"]))
    assert [image["relations"] for image in read(tmp_path / "listed.json")["images"]] == [[[0, 2, 2]], [[0, 1, 1]]]


def test_the_real_files(real_data, tmp_path):
    assert len(Catalog(real_data, opens_images=False).read("GQA_200_test")) == 8208
    assert "1 images, 6 relations" in sgg(
        "convert", "psg", real_data / "samples/psg/psg.json", "--output", tmp_path / "psg.json"
    )
    sizes = write(tmp_path / "sizes.json", [{"image_id": n, "width": 800, "height": 800} for n in range(1, 13)])
    raw = [real_data / "samples/visual_genome/relationships.json", "--sizes", sizes, "--most-frequent", 999, 999]
    assert "12 images, 463 relations" in sgg("convert", "visual-genome", *raw, "--output", tmp_path / "vg.json")
