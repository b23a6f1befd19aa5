"""Rewrite the tables and the plots of the manual from the CSV files in docs/results.

A page gets a table between the lines `<!-- table: NAME -->` and `<!-- end of table -->`, where NAME is one of TABLES.
"""

import argparse
import csv
import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from matplotlib.figure import Figure
from tabulate import tabulate

from maskrcnn_benchmark.drawing.figures import new_figure, plain_style
from maskrcnn_benchmark.drawing.label_placement import LabelPlacer

Row = dict[str, str]

BLOCK = re.compile(r"(<!-- table: (\S+) -->\n)(.*?)(<!-- end of table -->)", re.DOTALL)
PLOTTED = "vg150_boxes.csv"
BLUE, ORANGE, BLACK = "#1f5fa8", "#c25e00", "#1c1e21"
TITLES = {"Best": "Our best config"}  # for the rows whose name in the sweep says too little


@dataclass(frozen=True)
class Table:
    file: str
    columns: Mapping[str, str]  # the heading, and the cell, in which {name} stands for that column of the file
    rows: str = ".*"  # a regular expression for the file's first column, which chooses the rows to show


RECALLS = {"R@100": "{R@100}", "mR@100": "{mR@100}"}
GAP = {"Gap in mR@100": "{mR@100_gap_low} to {mR@100_gap_high}"}
TABLES = {
    "headline": Table(
        "vg150_boxes.csv", {"Mean of three seeds": "{method}", **RECALLS}, rows=r"MOTIFS|MOTIFS \+ SCR|Best"
    ),
    "debiasing": Table(
        "vg150_boxes.csv", {"Method": "{method}", **RECALLS, **GAP}, rows=r"MOTIFS.*|Causal \+ TDE|DRM \+ transfer|Best"
    ),
    "gqa_boxes": Table("gqa_boxes.csv", {"Method": "{method}", **RECALLS, **GAP}),
    "ready_model": Table("ready_model.csv", {"Test set": "`{test_set}`", **RECALLS}),
    "vrd_photos": Table(
        "vrd_photos.csv",
        {"Model": "{model}", **RECALLS},
        rows=r"(egtr/)?photos\.yaml( \+ SCR| \+ mixture)?|Ready recipe without VRD data",
    ),
    "fine_tuning": Table(
        "fine_tuning.csv",
        {
            "Experiment": "{experiment}",
            "Test images": "{test_photographs}",
            "R@20 before": "{R@20_before}",
            "After": "{R@20_after}",
            "Gap": "{R@20_gap_low} to {R@20_gap_high}",
        },
    ),
    "likely_graph": Table(
        "likely_judged.csv",
        {
            "True relations": "{true_percent}% ({true_relations} of {relations})",
            "Main actions found": "{main_action_found} of {photographs_with_a_main_action}",
        },
        rows="The likely graph",
    ),
    "video_events": Table("video_events.csv", {"Events": "{measure}", "Share": "{percent}% ({count} of {out_of})"}),
    "photograph_speed": Table(
        "photograph_speed.csv",
        {"Setting": "{setting}", "Seconds": "{seconds}", "Times SGB's speed": "{times_sgb_speed}"},
    ),
    "cpu_speed": Table(
        "cpu_speed.csv",
        {"Work": "{scenario}", "SGB": "{sgb} {unit}", "Ours": "{ours} {unit}", "Ratio": "{ratio}"},
        rows="MOTIFS SGDet inference|MOTIFS PredCls training step|Scoring an SGDet image",
    ),
    "gpu_memory": Table(
        "simulated_gpu_memory.csv",
        {"Recipe": "{recipe}", "PredCls, GiB": "{PredCls_GiB}", "SGDet, GiB": "{SGDet_GiB}"},
        rows="MOTIFS or VCTree|BGNN|DRM's first stage",
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, nargs="?", default=Path(__file__).parent.parent, help="the repository")
    root = parser.parse_args().root
    results = root / "docs/results"
    for page in [root / "README.md", *root.glob("docs/*.md")]:
        fill_tables(page, results)

    methods = {row["method"]: row for row in read_rows(results / PLOTTED)}
    # The pixels depend on matplotlib's version, so a test tells a stale plot by this digest of its data.
    digest = hashlib.sha256((results / PLOTTED).read_text(encoding="utf-8").encode()).hexdigest()
    with plain_style():
        for name, figure in {"trade_off": trade_off_plot(methods), "heads": heads_plot(methods)}.items():
            figure.savefig(root / f"docs/images/{name}.png", metadata={"Source": f"{PLOTTED} {digest}"})


def read_rows(file: Path) -> list[Row]:
    with file.open(encoding="utf-8", newline="") as lines:
        return list(csv.DictReader(lines))


def fill_tables(page: Path, results: Path) -> None:
    def filled(block: re.Match[str]) -> str:
        start, name, old_table, end = block.groups()
        if name not in TABLES:
            raise SystemExit(f"{page}: there is no table '{name}'. The tables are {', '.join(TABLES)}.")
        if not all(line.startswith("|") for line in old_table.splitlines() if line):
            raise SystemExit(f"{page}: there is text between the markers of the table '{name}', which would be lost.")
        return f"{start}\n{as_markdown(TABLES[name], results)}\n\n{end}"

    text = page.read_text(encoding="utf-8")
    new_text = BLOCK.sub(filled, text)
    if new_text != text:
        page.write_text(new_text, encoding="utf-8", newline="\n")


def as_markdown(table: Table, results: Path) -> str:
    lines = []
    for row in read_rows(results / table.file):
        name, *_ = row.values()
        if re.fullmatch(table.rows, name):
            lines.append([as_cell(template, row) for template in table.columns.values()])
    return tabulate(lines, list(table.columns), tablefmt="github", disable_numparse=True)


def as_cell(template: str, row: Row) -> str:
    """A cell is empty if the row lacks one of its figures, as a baseline lacks a gap."""
    if not all(row[column] for column in re.findall(r"{(.*?)}", template)):
        return ""
    text = template.format_map(row)
    return TITLES.get(text, text)


def trade_off_plot(methods: Mapping[str, Row]) -> Figure:
    """A point for each row of the table of debiasing methods."""
    figure = new_figure(7.5, 5)
    axes = figure.subplots()
    axes.set(xlabel="R@100", ylabel="mR@100", title="PredCls on vg150_boxes. Blue points use MOTIFS' head")
    axes.grid(color="0.92")
    axes.margins(x=0.15)
    points, colours = {}, {}
    for method, row in methods.items():
        if re.fullmatch(TABLES["debiasing"].rows, method):
            points[method] = (float(row["R@100"]), float(row["mR@100"]))
            colours[method] = BLUE if method.startswith("MOTIFS") else BLACK
            axes.plot(*points[method], "o", color=colours[method], markersize=5)

    # Labels are placed in pixels, so the layout must not change after this.
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    placer = LabelPlacer(axes)
    placer.keep_points_clear(list(points.values()), radius=6)
    for method, point in points.items():
        label = TITLES.get(method, method).removeprefix("MOTIFS + ")
        placer.place(label, [point], color=colours[method])
    return figure


def heads_plot(methods: Mapping[str, Row]) -> Figure:
    """A line for each head, from its recall with cross-entropy to its recall with SCR."""
    heads = [method for method in methods if f"{method} + SCR" in methods]
    figure = new_figure(7.5, 4.5)
    for axes, metric in zip(figure.subplots(ncols=2, sharey=True), RECALLS, strict=True):
        plain = [float(methods[head][metric]) for head in heads]
        with_scr = [float(methods[f"{head} + SCR"][metric]) for head in heads]
        axes.hlines(heads, plain, with_scr, color="0.8")
        axes.plot(plain, heads, "o", color=BLUE, label="Cross-entropy")
        axes.plot(with_scr, heads, "s", color=ORANGE, label="SCR")
        axes.set_xlabel(metric)
        axes.grid(axis="x", color="0.92")
    axes.invert_yaxis()
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return figure


if __name__ == "__main__":
    main()
