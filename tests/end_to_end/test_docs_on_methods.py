"""The commands of the pages about methods and the paper, run as a reader would, on miniature data."""

from pathlib import Path

import readers_files
from doc_pages import run_page
from helpers import read
from readers_folder import let_the_demo_draw, result

pytest_plugins = ["readers_folder"]

VG_TEST = "VG_stanford_filtered_with_attribute_test"


def test_the_quick_start_for_a_method(reader, blank_figures, monkeypatch):
    let_the_demo_draw(monkeypatch, test_images=32)  # with a predicate missing, the table would have another column
    run_page("quickstart-method.md")
    assert result("my_table/Mine/seed_0")["loss"] == "prior_shifted"
    assert all(row in Path("checkpoints/my_table/tables.tex").read_text() for row in ("Plain", "SCR", "Mine"))


def test_the_quick_start_for_the_paper(reader):
    get_the_files = {"sgg table 1 --train": readers_files.visual_genome}
    printed = run_page("quickstart-paper.md", get_the_files, refused="sgg check-data")
    trained = result("paper/motifs_scr/predcls", VG_TEST)["metrics"]
    assert "- (33.6)" in printed and f"{100 * trained['mR@100']:.2f} (33.6)" in printed


def test_models(after_the_demo):
    run_page("models.md")
    assert result("bgnn")["head"] == "BGNNPredictor" and result("demo/scr")["relation_nms"]


def test_debiasing(after_the_demo):
    run_page("debiasing.md")
    assert result("demo/cross_entropy")["scorer"] == "mixture"
    assert result("balanced")["loss"] == "class_balanced"
    assert result("bilevel")["sampler"] == "bilevel"
    assert result("ietrans")["stages"] == "ietrans"


def test_scr(after_the_demo):
    run_page("scr.md")
    assert result("scr")["method"] == "MOTIFS + SCR"


def test_one_stage(after_the_demo):
    run_page("one-stage.md")
    assert list(read("egtr_graphs/predictions.json")) == ["test_0000.png"]
    assert result("demo/egtr")["method"] == "EGTR + logit adjustment"
    assert result("demo/egtr_scr")["method"] == "EGTR + SCR"


def test_reproducing(reader):
    readers_files.visual_genome()
    printed = run_page("reproducing.md")
    assert "No problems." in printed and "mAP@0.5" in result("detector_test", VG_TEST)["metrics"]
    trained = result("paper/motifs_scr/predcls", VG_TEST)["metrics"]
    assert f"{100 * trained['mR@100']:.2f} (33.6)" in printed


def test_results(reader, real_networks):
    readers_files.vg150_boxes()
    readers_files.vrd_photos()
    run_page("results.md")
    assert len(list(Path("checkpoints/sweeps/ablation_estimate").rglob("model_final.pth"))) == 3
    assert Path("checkpoints/sweeps/ablation_lambda_delta/tables.md").is_file()
    assert result("photos_fine_tune")["metrics"]["R@20"] == 1
