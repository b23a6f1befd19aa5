"""The examples in each command's help, as docs/reference/commands.md shows them."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import readers_files
from doc_pages import run_page
from helpers import photos, read, sgg, write
from labelled_drawings import SIZE
from plugin_examples import EXAMPLES
from readers_folder import LONG_ENOUGH_TO_LEARN, change_config, result

pytest_plugins = ["readers_folder"]

MUG, DESK = np.array([40, 60, 99, 119]), np.array([20, 130, 199, 179])  # in every image of datasets/mine


def answer(word_for_mug="mug", scale=1):
    """The true graph of such an image, with names."""
    mug = {"id": f"{word_for_mug}.1", "bbox": (scale * MUG).tolist()}
    desk = {"id": "desk.2", "bbox": (scale * DESK).tolist()}
    return {"objects": [mug, desk], "relationships": [{"subject": mug["id"], "predicate": "on", "object": desk["id"]}]}


def detections():
    ids = [image["id"] for part in ("train", "test") for image in read(f"datasets/mine/{part}.json")["images"]]
    boxes = {1: [40, 60, 59, 59], 2: [20, 130, 179, 49]}
    found = [{"image_id": id_, "category_id": n, "bbox": boxes[n], "score": 0.9} for id_ in ids for n in boxes]
    write(Path("datasets/mine/detections.json"), found)


def predictions():
    """Of the ready model, of a language model with its own words and scale, and of two rivals."""
    sgg("predict", "--input", "datasets/mine/test.json", "--output", "graphs", "--no-pictures")
    ids = [image["id"] for image in read(shutil.copy("datasets/mine/test.json", "."))["images"]]
    lines = [json.dumps({"id": name} | answer("cup", scale=1000 / np.tile(SIZE, 2))) for name in ids]
    Path("answers.jsonl").write_text("\n".join(lines))
    write(Path("words.json"), {"mug": ["cup"]})
    write(Path("ours.json"), dict.fromkeys(ids, answer()))
    write(Path("theirs.json"), dict.fromkeys(ids, answer() | {"relationships": []}))


def test_the_examples_run(reader, blank_figures, real_networks, shapes, hub, slurm):
    change_config(Path("configs/demo/relations.yaml"), *LONG_ENOUGH_TO_LEARN)
    readers_files.photograph("photos/17.jpg")
    readers_files.clip()
    readers_files.psg_with_masks("psg.json", "coco")
    readers_files.visual_genome()
    readers_files.vg150_boxes()
    Path("classes.txt").write_text("person\nhat\n")
    shutil.copy(EXAMPLES / "my_loss.py", ".")
    sgg("train", "--skip-test", *photos(shapes, hub, "checkpoints/photos"))
    before = {
        "sgg convert": readers_files.files_to_convert,
        "sgg check-data": detections,
        "sgg sweep configs/sweeps/ablation_estimate.yaml --slurm": lambda: shutil.rmtree("checkpoints/sweeps"),
        "sgg score": predictions,
    }
    printed = run_page("reference/commands.md", before)
    assert list(Path("my_model").glob("*.onnx")) and Path("report/report.html").is_file()
    assert len(slurm.read_text().splitlines()) == 3
    assert "prior_shifted" in printed and "R@100" in read("gap.json")["metrics"]
    assert re.search(r"^R@100 +0\.00 +100\.00 ", printed, re.M)  # theirs.json against ours.json
    trained = result("paper/motifs_scr/predcls", "VG_stanford_filtered_with_attribute_test")["metrics"]
    assert f"{100 * trained['mR@100']:.2f} (33.6)" in printed
