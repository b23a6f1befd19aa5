"""The manual's tables and plots show what the CSV files in docs/results hold."""

import csv
import re
import runpy
import shutil
import sys

import pytest
from helpers import REPOSITORY
from PIL import Image

RESULTS = REPOSITORY / "docs/results"


@pytest.fixture
def copy(tmp_path):
    shutil.copytree(RESULTS, tmp_path / "docs/results")
    (tmp_path / "docs/images").mkdir()
    for page in pages_in(REPOSITORY):
        shutil.copy(REPOSITORY / page, tmp_path / page)
    return tmp_path


def pages_in(root):
    files = [root / "README.md", *root.glob("docs/*.md")]
    return {file.relative_to(root): file.read_text(encoding="utf-8") for file in files}


def write_results(root):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["write_results.py", str(root)])
        runpy.run_path(str(REPOSITORY / "scripts/write_results.py"), run_name="__main__")


def source_of_plot(root, name):
    with Image.open(root / "docs/images" / name) as plot:
        return plot.info["Source"]


def rows_of(name):
    return list(csv.DictReader((RESULTS / name).read_text(encoding="utf-8").splitlines()))


def test_the_tables_and_plots_are_current(copy):
    write_results(copy)
    assert pages_in(copy) == pages_in(REPOSITORY), "run scripts/write_results.py"
    for plot in ("trade_off.png", "heads.png"):
        assert source_of_plot(copy, plot) == source_of_plot(REPOSITORY, plot), "run scripts/write_results.py"


def test_a_changed_figure_reaches_its_table_and_its_plot(copy):
    (copy / "README.md").write_text("Before\n<!-- table: headline -->\n| old |\n<!-- end of table -->\nAfter\n")
    (copy / "docs/results/vg150_boxes.csv").write_text(
        "method,R@100,mR@100,mR@100_gap_low,mR@100_gap_high\n"
        "FREQ,1,2,,\n"
        "MOTIFS,60.0,10.5,,\n"
        "MOTIFS + SCR,50.0,30.5,-1,3\n"
    )
    write_results(copy)
    lines = re.sub(" +", " ", (copy / "README.md").read_text()).splitlines()
    assert lines[0] == "Before" and lines[-1] == "After" and "| old |" not in lines
    assert lines[5:-3] == ["| MOTIFS | 60.0 | 10.5 |", "| MOTIFS + SCR | 50.0 | 30.5 |"]
    results = re.sub(" +", " ", (copy / "docs/results.md").read_text(encoding="utf-8"))
    assert "| MOTIFS | 60.0 | 10.5 | |\n| MOTIFS + SCR | 50.0 | 30.5 | -1 to 3 |" in results
    assert source_of_plot(copy, "trade_off.png") != source_of_plot(REPOSITORY, "trade_off.png")


def test_a_forgotten_end_marker_loses_no_text(copy):
    text = "<!-- table: headline -->\nMy paragraph.\n<!-- table: debiasing -->\n<!-- end of table -->\n"
    (copy / "README.md").write_text(text)
    with pytest.raises(SystemExit, match="would be lost"):
        write_results(copy)
    assert (copy / "README.md").read_text() == text


def test_every_file_is_a_table_that_a_page_links_to():
    pages = "".join(pages_in(REPOSITORY).values())
    for file in RESULTS.iterdir():
        assert f"](results/{file.name})" in pages
        widths = {len(row) for row in csv.reader(file.read_text(encoding="ascii").splitlines())}
        assert len(widths) == 1, file.name


def test_the_ready_models_card_has_the_current_figures():
    card = (REPOSITORY / "maskrcnn_benchmark/ready_model/README.md").read_text(encoding="utf-8")
    assert f"R@100 is {rows_of('ready_model.csv')[0]['R@100']} " in card
    assert f"judged {rows_of('likely_judged.csv')[0]['true_percent']}% " in card
