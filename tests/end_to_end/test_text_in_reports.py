"""Users' names stay themselves in pictures and tables, and their folders stay out of them."""

import csv
import io
import re
import shutil
import subprocess

import matplotlib
import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from helpers import read, sgg, write
from matplotlib import font_manager
from matplotlib.text import Text
from PIL import Image
from small_sets import data_set, named_scene, run_on

from maskrcnn_benchmark.data.readers.videos import read_frames
from maskrcnn_benchmark.drawing import fonts
from maskrcnn_benchmark.drawing.figures import as_picture
from maskrcnn_benchmark.drawing.graphs import draw_graph
from maskrcnn_benchmark.drawing.video import drawn_video
from maskrcnn_benchmark.report.page import rendering
from maskrcnn_benchmark.report.plots import run_plots
from maskrcnn_benchmark.report.plots.trade_off import Line, trade_off_figure
from maskrcnn_benchmark.structures.named_graph import NamedGraph, Relation, SceneObject

pytestmark = pytest.mark.xdist_group("text")

PREDICATES = ["à côté de", "a\rb", "$x_$"]


@pytest.fixture
def machine_fonts(monkeypatch):
    """The list of the machine's font files, at first empty."""
    files = []
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: files)
    fonts.machine_fonts.cache_clear()
    yield files
    fonts.machine_fonts.cache_clear()


def font_of_blocks(path, characters):
    """A font in which each of these characters is a filled square."""
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    for corner in [(0, 800), (1000, 800), (1000, 0)]:
        pen.lineTo(corner)
    pen.closePath()
    builder = FontBuilder(1000)
    builder.setupGlyphOrder([".notdef", "block"])
    builder.setupCharacterMap({ord(character): "block" for character in characters})
    builder.setupGlyf({".notdef": TTGlyphPen(None).glyph(), "block": pen.glyph()})
    builder.setupHorizontalMetrics({".notdef": (1000, 0), "block": (1000, 0)})
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": "Blocks", "styleName": "Regular"})
    builder.setupOS2()
    builder.setupPost()
    builder.save(path)
    return str(path)


def ink_of(figure, name):
    """For each text that has the name, the [H, W] darkness of its pixels."""
    darkness = 1 - np.array(as_picture(figure).convert("L"))[::-1] / 255
    found = []
    for text in figure.findobj(Text):
        if name in text.get_text() and text.get_visible():
            x1, y1, x2, y2 = text.get_window_extent().extents.round().astype(int)
            found.append(darkness[y1:y2, x1:x2])
    return found


def graph_figure(subject, predicate):
    objects = (SceneObject(subject, 1.0, (10, 30, 40, 60)), SceneObject("desk", 1.0, (50, 30, 90, 60)))
    return draw_graph(NamedGraph(100, 80, objects, (Relation(0, predicate, 1, 1.0, 1.0),)))


def figures_with(name):
    point = [{"R@100": 0.5, "mR@100": 0.2}]
    return [
        graph_figure(name, name),
        trade_off_figure({name: point}, {name: Line(point, 0, "k")}, {name: "k"}, "100", name),
        run_plots.confusion_figure([name, "on"], np.eye(2)),
        run_plots.recall_figure(["on"], {name + str(run): np.ones(1) for run in range(6)}, {}, "R@100"),
    ]


def test_names_are_drawn_in_a_font_of_the_machine(machine_fonts, tmp_path, capsys):
    (tmp_path / "damaged.ttf").write_text("no font")
    machine_fonts += [str(tmp_path / "damaged.ttf"), font_of_blocks(tmp_path / "blocks.ttf", "杯子")]
    inks = [ink for figure in figures_with("杯子") for ink in ink_of(figure, "杯子")]
    assert len(inks) == 3 + 3 + 2 + 6
    for ink in inks:  # two squares hold a solid patch, which no placeholder has
        assert (np.lib.stride_tricks.sliding_window_view(ink, (7, 7)).min((2, 3)) > 0.8).any()
    assert capsys.readouterr().err == ""


def test_names_in_a_video_are_drawn_in_a_font_of_the_machine(machine_fonts, tmp_path):
    machine_fonts.append(font_of_blocks(tmp_path / "one_block.ttf", "桌"))
    objects = (SceneObject("cup", 1.0, (10, 30, 40, 60)), SceneObject("desk", 1.0, (50, 30, 90, 60)))
    graph = NamedGraph(100, 80, objects, (Relation(0, "桌", 1, 1.0, 1.0),))
    with drawn_video(tmp_path / "drawn.mp4", 1) as add_frame:
        add_frame(0, Image.new("RGB", (100, 80), "white"), graph)
    [frame] = read_frames(tmp_path / "drawn.mp4", 1)
    first_line = 1 - np.array(frame.image.convert("L"))[:40, 900:] / 255
    assert (np.lib.stride_tricks.sliding_window_view(first_line, (10, 10)).min((2, 3)) > 0.8).any()


def test_a_video_shows_the_likely_objects_of_a_frame_without_relations(tmp_path):
    graph = NamedGraph(100, 80, (SceneObject("cup", 0.9, (10, 30, 40, 60)),), ())
    with drawn_video(tmp_path / "drawn.mp4", 1) as add_frame:
        add_frame(0, Image.new("RGB", (100, 80), "white"), graph.likely())
    [frame] = read_frames(tmp_path / "drawn.mp4", 1)
    assert min(frame.image.getpixel((91, 400))) < 200  # the box's left side, at nine times the size


def test_a_script_that_no_font_has_gets_one_warning(machine_fonts, tmp_path, capsys):
    for figure in [graph_figure("杯子", "on"), graph_figure("แมว", "🏇")]:
        as_picture(figure)
    [warning] = capsys.readouterr().err.splitlines()
    assert "no font on this machine has 杯" in warning


def test_hebrew_reads_from_the_right_and_arabic_is_joined(machine_fonts, capsys):
    [ink] = ink_of(graph_figure("mug", "לייייי"), "לייייי")
    tallest_column = ink[np.flatnonzero(ink.max(1) > 0.5)[-1]].argmax()  # only the first letter rises above the others
    assert tallest_column > ink.shape[1] / 2
    [ink] = ink_of(graph_figure("mug", "سسس"), "سسس")
    has_ink = ink.max(0) > 0.3
    assert has_ink[np.flatnonzero(has_ink)[0] : np.flatnonzero(has_ink)[-1]].all() and ink.shape[1] < 60
    assert capsys.readouterr().err == ""


def test_dollars_in_a_plot_are_not_mathematics():
    with matplotlib.rc_context({"text.parse_math": True}):
        for figure in figures_with("$x_$"):
            figure.canvas.draw()  # as a notebook does. As mathematics, the name is an error
            assert ink_of(figure, "$x_$")


@pytest.fixture(scope="module")
def private(tmp_path_factory):
    """Two runs in a home folder, trained on different files."""
    home = tmp_path_factory.mktemp("private") / "home/Jo Doe"
    images = [named_scene(number, "mug", PREDICATES[number % 3], "desk") for number in range(12)]
    data_set(home / "train.json", images[:6], {})
    data_set(home / "more.json", images[:9], {})
    data_set(home / "test.json", images[9:], {})
    sgg("train", *run_on(home))
    sgg("train", *run_on(home, "OUTPUT_DIR", home / "other", "DATASETS.TRAIN", home / "more.json"))
    return home


def test_a_report_names_no_folder_above_a_run(private, tmp_path, monkeypatch):
    monkeypatch.setattr(rendering, "column_pictures", lambda *_: [])  # they are slow, and show only the tables' names
    folder = tmp_path / "Jo Doe"
    for name in ("copy", "repeat", "resumed"):
        shutil.copytree(private / "run", folder / name)
    file = folder / "repeat/inference/test/metrics.json"
    write(file, read(file) | {"metrics": read(file)["metrics"] | {"R@100": 0.123}})
    file = folder / "resumed/inference/test/metrics.json"
    result = read(file)
    change = f"at step 1, DATASETS.VAL was {private}/a.json and is now {folder}/b.json"
    result["record"]["training"]["history"] = [change]
    write(file, result)
    file.with_name("predictions.h5").unlink()

    sgg("report", private, folder, "--output", tmp_path / "report")
    shared = {file.name: file.read_text(encoding="utf-8") for file in (tmp_path / "report").glob("*.*")}
    for text in shared.values():
        assert not re.search(f"Jo Doe|Jo |{tmp_path.parent.name}", re.sub(r'base64,[^"]*', "", text))
    for kept in (
        "<small>other/inference/test</small>",
        "DATASETS.TRAIN more.json",
        "[repeat/inference/test]",
        "was a.json and is now b.json",
        "has no predictions.h5",
        "/inference/test/metrics.json has the same record and metrics as",
        "on test.json (3 images",
    ):
        assert kept in shared["report.html"]

    for name in ("tables.csv", "predicates.csv"):
        assert (tmp_path / "report" / name).read_bytes().startswith(b"\xef\xbb\xbftable,")
    with (tmp_path / "report/predicates.csv").open(encoding="utf-8-sig", newline="") as table:
        assert {row["predicate"] for row in csv.DictReader(table)} == set(PREDICATES)


def test_runs_that_differ_only_in_a_folder_stay_apart(private, tmp_path):
    for name in ("first", "second"):
        file = shutil.copytree(private / "run", tmp_path / name) / "inference/test/metrics.json"
        result = read(file)
        result["record"]["training"]["settings"]["MODEL.BACKBONE.CONV_BODY"] = f"timm/{private}/{name}/vit"
        write(file, result)
    rows = csv.DictReader(io.StringIO(sgg("report", tmp_path, "--format", "csv", "--no-page")))
    names = {row["model"] for row in rows}
    assert {re.search(r"CONV_BODY ([\w/]+)", name)[1] for name in names} == {"first/vit", "second/vit"}


def table_of(private, tmp_path, name, kind):
    """The printed tables of a run that a sweep has given this name."""
    shutil.copytree(private / "run", tmp_path / "row/0", dirs_exist_ok=True)
    write(tmp_path / "row/.sgg-row", {"name": name, "place": 0})
    return sgg("report", tmp_path / "row", "--format", kind, "--no-page", "--metrics", "R@100")


@pytest.mark.parametrize("line_break", ["\n", "\r", "\r\n", "\u2028"])
def test_a_name_stays_in_its_cell_in_markdown(private, line_break, tmp_path):
    rows = [line for line in table_of(private, tmp_path, f"a|b{line_break}c", "markdown").splitlines() if "|" in line]
    assert len(rows) == 3 and rows[2].startswith(r"| a\|b c ")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("SCR λ=0.1", r"SCR $\lambda$=0.1"),
        ("Δ ≥ 2 → τ", r"$\Delta$ $\geq$ 2 $\rightarrow$ $\tau$"),
        ("10⁻⁴ L₂", r"10\textsuperscript{$-$}\textsuperscript{4} L\textsubscript{2}"),
        ("a\r\n\r\nb --fast", "a  b -{}-fast"),
        ("cafe\u0301", "café"),
    ],
)
def test_a_name_in_latex(private, name, expected, tmp_path):
    table = table_of(private, tmp_path, name, "latex")
    assert f"\n{expected} & " in table
    assert ("XeLaTeX" in table) == (not expected.isascii())


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_the_latex_table_compiles(private, tmp_path):
    name = "αβγδεζηθικλμνξπρστυφχψω ΓΔΘΛΩ ±×≤≠≈∞∈→↑√†−′ 10⁻⁴ µs 5° café … – &%$#_{}\\~^|<>[]*`"  # noqa: RUF001
    table = table_of(private, tmp_path, name, "latex")
    document = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{table}\end{{document}}"
    (tmp_path / "paper.tex").write_text(document, encoding="utf-8")
    result = subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, capture_output=True, timeout=60)
    assert result.returncode == 0, result.stdout[-600:]
