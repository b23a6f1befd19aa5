"""Visual Genome's layout, as people write it with their own scripts."""

from pathlib import Path

import h5py
import pytest
from helpers import TASKS, metrics, read, refusal, sgg, write
from miniatures import lay_out_open_images
from PIL import Image
from small_sets import enter_case, failed_check

from maskrcnn_benchmark.data.catalog import Catalog

TRAIN = "VG_stanford_filtered_with_attribute_train"
TEST = "VG_stanford_filtered_with_attribute_test"
H5 = "vg/VG-SGG-with-attri.h5"
RUN = ["train", "--config-file", "small.yaml", "OUTPUT_DIR", "out"]


def rewrite(name, change):
    with h5py.File(H5, "r+") as file:
        table = change(file[name][:])
        del file[name]
        file[name] = table


def test_corners_in_place_of_centres(tmp_path, monkeypatch, capsys):
    enter_case("h5-corner-boxes", tmp_path, monkeypatch)
    _, [problem] = failed_check(capsys, TRAIN, "--root", ".", "--no-images")
    assert "must hold centre and size" in problem and "long side of 1024" in problem


def test_a_dictionary_with_a_background(tmp_path, monkeypatch):
    enter_case("dict-with-background", tmp_path, monkeypatch)
    assert "No problems" in sgg("check-data", TRAIN, "--root", ".")
    assert Catalog(Path()).read(TRAIN).vocabulary.as_json() == {
        "object_classes": ["mug", "desk"],
        "predicate_classes": ["on"],
    }


def test_png_images_train(tmp_path, monkeypatch):
    enter_case("h5-png-images", tmp_path, monkeypatch)
    sgg(*RUN)
    assert metrics(Path("out"), TEST)["R@20"] == 1


def test_damaged_images_stop_only_a_model_that_reads_them(tmp_path, monkeypatch, capsys):
    enter_case("vg-damaged-images", tmp_path, monkeypatch)
    printed, problems = failed_check(capsys, TRAIN, "--root", ".")
    assert "predicates used" in printed
    for problem, cause in zip(problems, ["5.jpg", "7.jpg", "8.jpg"], strict=True):
        assert cause in problem
    pixels = ["MODEL.BACKBONE.CONV_BODY", "R-50-FPN"]
    assert "5.jpg: cannot be read as an image: it is empty" in refusal(*RUN[:-1], "with pixels", *pixels)
    monkeypatch.setattr(Image, "open", lambda *_, **__: pytest.exit("an image was opened"))
    sgg(*RUN)


def test_flat_tables_and_visual_genomes_corrupt_ids(tmp_path, monkeypatch):
    enter_case("h5-png-images", tmp_path, monkeypatch)
    expected = Catalog(Path()).read(TEST)
    rewrite("labels", lambda table: table[:, 0].astype("u1"))
    rewrite("predicates", lambda table: table[:, 0].astype("f4"))
    images = read("vg/image_data.json")
    images[-1]["image_id"] = 1592
    write(Path("vg/image_data.json"), images)
    split = Catalog(Path()).read(TEST)
    assert split.digest() == expected.digest() and split.ids[-1] == "1592"


def test_every_bad_row_is_listed_and_training_refuses(tmp_path, monkeypatch, capsys):
    enter_case("h5-png-images", tmp_path, monkeypatch)
    with h5py.File(H5, "r+") as file:
        file["labels"][4] = 9
        file["predicates"][3] = 0
        file["img_to_last_box"][5] = 99
    _, problems = failed_check(capsys, TRAIN, "--root", ".")
    for problem, cause in zip(problems, ["2: label 9", "3: predicate 0", "5: img_to_first_box"], strict=True):
        assert cause in problem
    assert "image 2: label 9" in refusal(*RUN)


def test_the_log_counts_what_the_benchmark_leaves_out(tmp_path, monkeypatch):
    enter_case("h5-png-images", tmp_path, monkeypatch)
    with h5py.File(H5, "r+") as file:
        file["img_to_first_rel"][2] = -1
        file["boxes_1024"][6] = [900, 50, 40, 40]
    printed = sgg(*RUN, *TASKS["sgdet"], "RH.REQUIRE_BOX_OVERLAP", True, "SOLVER.MAX_ITER", 0)
    assert "leaves out 1 training and validation images without relations" in printed
    assert "leaves out 1 images where no related boxes overlap" in printed


def test_a_benchmark_keeps_its_pixels_as_stored(tmp_path, monkeypatch):
    enter_case("dict-with-background", tmp_path, monkeypatch)
    exif = Image.Exif()
    exif[0x0112] = 3
    Image.new("RGB", (128, 96)).save("vg/VG_100K/scene_4.jpg", exif=exif)
    assert "No problems" in sgg("check-data", TRAIN, "--root", ".")


def test_every_bad_record_of_open_images_is_listed(tmp_path, capsys):
    lay_out_open_images(tmp_path, images=False)
    path = tmp_path / "openimages/open_image_v6/annotations/vrd-train-anno.json"
    images = read(path)
    images[0]["img_size"] = None
    images[1]["det_labels"] = "car"
    write(path, images)
    printed, problems = failed_check(capsys, "openimage_v6_train", "--root", tmp_path, "--no-images")
    assert "predicates used" in printed and len(problems) == 2
