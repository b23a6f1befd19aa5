"""The commands of the pages about the ready model, run with its real networks on a real photograph."""

import csv
import re
from pathlib import Path

import pytest
import readers_files
from doc_pages import blocks, run_page
from helpers import REFERENCE, read, write
from labelled_drawings import save_drawing
from tiny_hub import save_tiny_sam

pytest_plugins = ["readers_folder"]
pytestmark = pytest.mark.usefixtures("real_networks")

WEARS_A_HAT = ("person", "wearing", "hat")
RELATION = r"  0\.\d\d  [a-z ]+ \d+ is [a-z ]+ \d+\."


@pytest.fixture
def photos(reader):
    readers_files.photograph("photos/17.jpg")


def triplets(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return {(row["subject"], row["predicate"], row["object"]) for row in csv.DictReader(file)}


def test_the_readme(reader):
    readers_files.photograph("coffee.png")
    run_page("../README.md")
    assert WEARS_A_HAT in triplets("coffee_graph/triplets.csv")
    assert len(list(Path("coffee_graph/pictures").iterdir())) == 1


def test_the_quick_start(photos):
    """The page shows another photograph, so its relations have other words."""
    printed = run_page("quickstart-photographs.md", checks_outputs=False)
    [shown] = [block.code for block in blocks("quickstart-photographs.md") if block.language == "text"]
    assert re.fullmatch(rf"({RELATION}\n)+  \.\.\.\n", shown) and re.search(f"^{RELATION}$", printed, re.M)
    assert WEARS_A_HAT in triplets("graphs/triplets.csv") and list(Path("graphs/pictures").iterdir())
    assert re.search(r"\bperson\b.*\bcamera\b.*\btripod\b", Path("my_names/classes.json").read_text(), re.S)


def test_predicting(photos, after_the_demo):
    run_page("predicting.md")
    assert WEARS_A_HAT in triplets("graphs/triplets.csv") and len(read("shape_graphs/predictions.json")) == 4
    assert "tennis ball" in Path("dogs/classes.json").read_text()


def test_video(reader):
    readers_files.clip()
    printed = run_page("video.md")
    assert WEARS_A_HAT in triplets("graphs/events.csv")
    assert re.search(r"^1\.0 .*person \d+ is wearing hat \d+", printed, re.M)


def test_applications(photos, after_the_demo, monkeypatch):
    """The real SAM would take a quarter of a minute."""
    monkeypatch.setattr("maskrcnn_benchmark.inference.masking.SAM", str(save_tiny_sam(after_the_demo / "sam")))
    printed = run_page("applications.md")
    assert "('person', 'wearing', 'hat', 0." in printed and '"sentences":' in printed
    assert Path("17_graph.png").is_file() and Path("graph.graphml").is_file()
    masked = read("masked/predictions.json")["17.jpg"]
    assert len(masked["masks"]) == len(masked["bbox"]) > 0


def test_labelling(reader):
    def label_and_export():
        """Each task gets the stored annotation of a real Label Studio."""
        annotations = read(REFERENCE / "label_studio/drawn.json")[4]["annotations"]
        tasks = enumerate(read("graphs/label-studio/tasks.json"), 1)
        write(Path("export.json"), [task | {"id": number, "annotations": annotations} for number, task in tasks])

    for number in range(5):
        save_drawing(Path(f"photos/{number}.jpg"), shade=255 - 10 * number)
    readers_files.photograph("more_photos/17.jpg")
    printed = run_page("labelling.md", {"sgg convert": label_and_export})
    assert read("data/train.json")["object_classes"] == ["desk", "mug"] and "95% interval" in printed
    assert [task["data"]["sgg_id"] for task in read("graphs/label-studio/tasks.json")] == ["17.jpg"]
