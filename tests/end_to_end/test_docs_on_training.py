"""The commands of the pages about data, training and evaluation, run as a reader would, on miniature data."""

import json
import re
import shutil
from pathlib import Path

import readers_files
from doc_pages import blocks, run_page
from helpers import TASKS, read, sgg, write
from miniatures import lay_out_gqa
from PIL import Image
from readers_folder import result

from maskrcnn_benchmark import Predictor

pytest_plugins = ["readers_folder"]


def test_the_tutorial(reader, blank_figures, tiny_networks):
    """The example of an annotation in datasets.md is one of the reader's."""
    example = next(json.loads(block.code) for block in blocks("datasets.md") if block.language == "json")
    drawn = readers_files.annotated_photos()
    write(Path("annotations.json"), {key: example[key] + drawn[key] for key in drawn})
    Image.new("RGB", (640, 480), "green").save("photos/17.jpg")
    run_page("tutorial.md")
    assert [len(read(f"data/{part}.json")["images"]) for part in ("train", "val", "test")] == [9, 1, 3]
    assert "Light + SCR" in Path("report/tables.tex").read_text() and list(reader.glob("graphs/pictures/*"))
    subject, predicate, object_, score = Predictor("runs/scr")("photos/17.jpg").triplets()[0]
    assert f"{subject} {predicate} {object_}".replace(" ", "").isalpha() and 0 <= score < 1


def test_datasets(reader):
    readers_files.coco_photos()
    assert "No problems." in run_page("datasets.md")
    assert [len(read(f"datasets/mine/{part}.json")["images"]) for part in ("train", "val", "test")] == [7, 1, 2]


def test_training(after_the_demo):
    run_page("training.md")
    assert result("mine")["weights"].endswith("model_best.pth") and result("demo/relations")["task"] == "sgdet"
    assert (result("vctree_scr")["method"], result("vctree_scr")["seed"]) == ("VCTree + SCR", 1)
    assert result("two")["step"] == 3


def test_pretrained(after_the_demo, tiny_networks):
    run_page("pretrained.md")
    assert (result("shapes")["head"], result("shapes")["task"]) == ("LightPredictor", "sgdet")


def test_experiments(after_the_demo, slurm):
    """Slurm is given only the runs that are not finished."""
    printed = run_page("experiments.md", {"sgg sweep lambda.yaml --nproc": lambda: shutil.rmtree("checkpoints/lambda")})
    assert re.search(r"^adjusted, TAU \S+ \(chosen\)", printed, re.M)
    assert len(slurm.read_text().splitlines()) == 6


def test_comparing(after_the_demo):
    assert r"\begin{tabular}" in run_page("comparing.md")
    assert "MOTIFS + SCR" in Path("report/report.html").read_text(encoding="utf-8")
    assert list(Path("paper_figures/figures").glob("*test_0003*"))


def test_exporting(after_the_demo, tiny_networks):
    run_page("exporting.md")
    assert len(read("graphs/predictions.json")) == 4 and len(list(Path("light_model").glob("*.onnx"))) == 2


def test_scoring(after_the_demo):
    readers_files.psg_with_masks("datasets/psg/psg.json", "datasets/coco")
    printed = run_page("scoring.md")
    assert read("scr.json")["metrics"]["mR@100"] == result("demo/scr")["metrics"]["mR@100"]
    assert "sgdet on" in printed


def test_open_vocabulary(reader, real_networks):
    readers_files.vg150_boxes()
    lay_out_gqa(Path("datasets"))
    run_page("open-vocabulary.md")
    assert any("novel" in name for name in result("boxes_only")["metrics"])
    assert result("boxes_only", "GQA_200_test")["images"] == 2


def test_from_sgb(after_the_demo):
    """The model has our tensor names. test_checkpoints.py and tests/reference open files with theirs."""
    readers_files.visual_genome()
    readers_files.photograph("photos/17.jpg")
    causal = ["--config-file", "configs/e2e_relation_X_101_32_8_FPN_1x.yaml", *TASKS["sgdet"], "TO_VAL", False]
    detector = ["MODEL.PRETRAINED_DETECTOR_CKPT", "checkpoints/pretrained_faster_rcnn"]
    sgg("train", "--skip-test", *causal, *detector, "OUTPUT_DIR", "downloaded")
    run_page("from-sgb.md")
    [tested] = Path("downloaded/inference").glob("*/config.yml")
    assert "EFFECT_TYPE: TDE" in tested.read_text() and list(read("graphs/predictions.json")) == ["17.jpg"]
    assert result("two")["step"] == 3
