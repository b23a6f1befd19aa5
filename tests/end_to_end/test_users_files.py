"""Files as people save them, and data that changes, through whole runs."""

import json
import shutil

import numpy as np
import torch
from helpers import DETECTIONS, NO_PIXELS, TASKS, TINY, edited, metrics, read, refusal, sgg, tiny, weights

from maskrcnn_benchmark.config.loading import load_config

NAMES = {"object_classes": ["Café table", "naïve", "猫", "a,b", " spaced "]}


def test_a_run_on_files_from_windows_equals_one_on_clean_files(shapes, tmp_path):
    folder = shutil.copytree(shapes / "shapes", tmp_path / "Mes données (2)")

    def save(path, text):
        path.write_text(text, encoding="utf-8-sig", newline="\r\n")

    numbers = {}
    for part in ("train", "test"):
        content = read(folder / f"{part}.json") | NAMES
        for image in content["images"]:
            image["id"] = numbers.setdefault(image["id"], len(numbers))
            image["file"] = image["file"].replace("/", "\\")
            for key in ("labels", "relations", "width"):
                image[key] = np.array(image[key], float).tolist()
        save(folder / f"{part}.json", json.dumps(content, indent=1, ensure_ascii=False))
    found = read(folder / "detections.json")
    for detection in found:
        detection["image_id"] = float(numbers.get(detection["image_id"], -1))
        detection["category_id"] = float(detection["category_id"])
    save(folder / "detections.json", json.dumps(found))
    lines = [
        f"_BASE_: {TINY}",
        f"OUTPUT_DIR: {folder}/résultats  # é",
        "DATASETS:",
        f"  ROOT: {folder}",
        "  TRAIN: train.json",
        "  TEST: [test.json]",
        "  DETECTIONS: detections.json",
    ]
    save(folder / "ma config.yaml", "\n".join(lines))

    sgg("train", "--config-file", folder / "ma config.yaml", *TASKS["sgdet"])
    sgg("train", *tiny(shapes, tmp_path / "clean", *TASKS["sgdet"], *DETECTIONS))
    torch.testing.assert_close(weights(folder / "résultats"), weights(tmp_path / "clean"), rtol=0, atol=0)
    assert metrics(folder / "résultats") == metrics(tmp_path / "clean")
    inputs = ["--weights", folder / "résultats", "--input", folder / "test.json"]
    sgg("predict", *inputs, "--output", folder, "--no-pictures")
    assert read(folder / "classes.json")["object_classes"] == NAMES["object_classes"]


def test_an_id_given_twice_is_refused_however_it_is_written(shapes, tmp_path):
    def repeat(content):
        content["images"][0]["id"] = "17"
        content["images"][3]["id"] = 17.0

    path = edited(shapes / "shapes/train.json", tmp_path / "train.json", repeat)
    assert "image 17: the id is given twice" in refusal(
        "train", *tiny(shapes, tmp_path / "run", "DATASETS.TRAIN", path)
    )


def test_editing_one_relation_changes_the_statistics(shapes, tmp_path):
    def relabel(content):
        content["images"][0]["relations"][0][2] = 8

    counts = []
    for number, edit in enumerate((lambda _: None, relabel)):
        path = edited(shapes / "shapes/train.json", tmp_path / "train.json", edit)
        sgg("train", *tiny(shapes, tmp_path / str(number), *NO_PIXELS, "DATASETS.TRAIN", path))
        counts.append(read(tmp_path / f"{number}/inference/test/metrics.json")["training_counts"])
    assert counts[1][7] == counts[0][7] + 1 and sum(counts[1]) == sum(counts[0])


def test_a_config_copied_from_a_web_page(tmp_path):
    path = tmp_path / "run.yaml"
    path.write_text("OUTPUT_DIR:\xa0my\xa0run\nSOLVER:\n\xa0\xa0MAX_ITER:\xa0777\n", encoding="utf-8")
    cfg = load_config(path)
    assert (cfg.OUTPUT_DIR, cfg.SOLVER.MAX_ITER) == ("my\xa0run", 777)
