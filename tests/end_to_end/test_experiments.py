"""Sweeps and trade-off curves."""

import csv
import shutil
import statistics
import subprocess
import sys

import pytest
from helpers import (
    NO_PIXELS,
    TINY,
    edited,
    launch,
    metrics,
    read,
    refusal,
    run_sweeps_in_this_process,
    sgg,
    tiny,
    words,
    write,
)

from maskrcnn_benchmark.cli.main import main
from maskrcnn_benchmark.report.plots.trade_off import curve_figure
from maskrcnn_benchmark.runs.curve import Goal
from maskrcnn_benchmark.runs.stored import read_curve

SWEEP = f"""
CONFIG: {TINY}
SET: {{MODEL.BACKBONE.CONV_BODY: none}}
ROWS:
  plain: {{SEEDS: [0, 1]}}
  no data: {{DATASETS.TRAIN: [missing.json]}}
  after no data: {{FROM: no data, TEST.RELATION.SCORER.NAME: mixture}}
  misspelt: {{SOLVER.BASE_LRR: 1}}
  not only tested: {{FROM: plain, MODEL.ROI_RELATION_HEAD.LOSS.NAME: scr}}
  =mixture: {{FROM: plain, TEST.RELATION.SCORER.NAME: mixture, CURVES: [mixture]}}
  tree: {{FROM: plain, MODEL.ROI_RELATION_HEAD.LOSS.NAME: cogtree}}
  tree again: {{FROM: tree, TEST.RELATION.SCORER.NAME: dlfe}}
"""


@pytest.fixture
def launched(monkeypatch):
    return run_sweeps_in_this_process(monkeypatch)


def test_a_sweep_survives_failures_skips_finished_runs_and_averages_seeds(shapes, tmp_path, launched):
    (tmp_path / "sweep.yaml").write_text(SWEEP)
    output = tmp_path / "out"
    command = ["sweep", tmp_path / "sweep.yaml", "DATASETS.ROOT", shapes, "OUTPUT_DIR", output]
    assert main([str(word) for word in command]) == 1
    assert launched == ["train", "train", "train", "test", "curve", "train", "test"]
    assert not (output / "tree/seed_0/stages").exists() and (output / "trade_off.png").is_file()
    with (output / "tables.csv").open() as file:
        rows = {row["model"]: row for row in csv.DictReader(file) if row["metric"] == "R@20"}
    seeds = [100 * metrics(output / f"plain/seed_{seed}")["R@20"] for seed in (0, 1)]
    assert list(rows) == ["plain", "'=mixture", "tree", "tree again"] and seeds[0] != seeds[1]
    figures = [float(rows["plain"][name]) for name in ("mean", "standard_deviation")]
    assert figures == pytest.approx([statistics.mean(seeds), statistics.stdev(seeds)], abs=1e-4)

    launched.clear()
    assert main([str(word) for word in command]) == 1
    assert launched == ["train"]  # the one without data
    launched.clear()
    assert main([str(word) for word in [*command, "SOLVER.BASE_LR", 0.1]]) == 1  # other settings are not finished
    assert launched == ["train"] * 3  # and no row goes on with the old model of one that failed
    (tmp_path / "sweep.yaml").write_text(f"{SWEEP}METRICS: [mr@100]")
    assert "the command line sets DATASETS.TRAIN" in refusal(*command, "DATASETS.TRAIN", "other.json")
    assert "no run has mr@100. Did you mean mR@100?" in refusal(*command, "--dry-run")


def table_of(output):
    with (output / "tables.csv").open() as file:
        return {
            row["model"]: (float(row["mean"]), row["seeds"]) for row in csv.DictReader(file) if row["metric"] == "R@20"
        }


def test_a_sweep_goes_by_the_content_of_its_data_and_models(shapes, tmp_path, launched):
    (tmp_path / "sweep.yaml").write_text(
        f"""
CONFIG: {TINY}
SEEDS: [0, 1]
SET: {{MODEL.BACKBONE.CONV_BODY: none, TEST.RELATION.SCORER.MIXTURE.A: 0.3}}
ROWS:
  plain: {{}}
  mixture: {{FROM: plain, TEST.RELATION.SCORER.NAME: mixture}}
  tree: {{FROM: plain, MODEL.ROI_RELATION_HEAD.LOSS.NAME: cogtree}}
"""
    )
    output, root = tmp_path / "out", shutil.copytree(shapes, tmp_path / "data")
    command = ["sweep", tmp_path / "sweep.yaml", "OUTPUT_DIR", output, "DATASETS.ROOT"]

    def launched_by(run, *arguments):
        launched.clear()
        return run(*command, *arguments), list(launched)

    sgg(*command, shapes)
    first = table_of(output)
    assert [seeds for _, seeds in first.values()] == ["2"] * 3
    assert launched_by(sgg, root)[1] == [] and table_of(output) == first  # the same data in another place

    edited(shapes / "shapes/test.json", root / "shapes/test.json", lambda content: content["images"].pop())
    printed, commands = launched_by(sgg, root)
    assert "out of date, since" in printed and len(commands) == 6 and table_of(output) != first

    shutil.rmtree(output / "plain")
    (tmp_path / "sweep.yaml").write_text(
        (tmp_path / "sweep.yaml")
        .read_text()
        .replace("plain: {}", "plain: {SOLVER.WEIGHT_DECAY: 9}")
        .replace("cogtree}", "cogtree, SOLVER.WEIGHT_DECAY: 0.05}")
    )
    message, _ = launched_by(refusal, root)
    assert "2 of 6 runs failed. tree, seed 0: is out of date, since the weights" in message
    assert list(table_of(output)) == ["plain", "mixture"]
    tested = read(output / "mixture/seed_0/inference/test/metrics.json")["record"]["training"]["settings"]
    assert tested["SOLVER.WEIGHT_DECAY"] == 9

    edited(shapes / "shapes/train.json", root / "shapes/train.json", lambda content: content["images"].pop())
    assert "6 of 6 runs failed. plain, seed 0: is out of date" in launched_by(refusal, root)[0]
    assert not list(output.glob("t*.*"))  # neither the tables nor the plot stay


def test_a_sweep_says_when_a_key_had_no_effect(shapes, tmp_path, launched):
    (tmp_path / "sweep.yaml").write_text(
        f"""
CONFIG: {TINY}
SEEDS: [0, 1]
SET: {{MODEL.BACKBONE.CONV_BODY: none, MODEL.ROI_RELATION_HEAD.PREDICTOR: TransformerPredictor}}
GRID: {{MODEL.ROI_RELATION_HEAD.CONTEXT_REL_LAYER: [1, 2]}}
"""
    )
    printed = sgg("sweep", tmp_path / "sweep.yaml", "DATASETS.ROOT", shapes, "OUTPUT_DIR", tmp_path / "out")
    assert "CONTEXT_REL_LAYER 1; CONTEXT_REL_LAYER 2. What tells these rows apart had no effect" in printed
    assert "had no effect on the result" in (tmp_path / "out/tables.md").read_text()


def test_a_sweep_notices_an_edited_plugin(shapes, tmp_path):
    (tmp_path / "mine.py").write_text("RATE = 1\n")
    (tmp_path / "sweep.yaml").write_text(f"CONFIG: {TINY}\nSET: {{PLUGINS: [mine.py], MODEL.BACKBONE.CONV_BODY: none}}")
    command = ["-m", "maskrcnn_benchmark", "sweep", "sweep.yaml", "DATASETS.ROOT", shapes]
    launch(*command, cwd=tmp_path)
    (tmp_path / "mine.py").write_text("RATE = 2\n")
    printed = launch(*command, "--dry-run", cwd=tmp_path).stdout
    assert "out of date, since the plug-in mine.py has been edited" in printed and "R@20" not in printed


def test_a_grid_in_processes_of_its_own(shapes, tmp_path):
    grid = "GRID:\n  DATASETS.TRAIN: [missing.json, shapes/train.json]\n  SOLVER: {MAX_ITER: [1]}"
    (tmp_path / "grid.yaml").write_text(f"CONFIG: {TINY}\nOUTPUT_DIR: {tmp_path}\n{grid}")
    message = refusal("sweep", tmp_path / "grid.yaml", "DATASETS.ROOT", shapes, *NO_PIXELS)
    assert "1 of 2 runs failed. TRAIN missing.json, MAX_ITER 1, seed 0" in message
    assert "TRAIN shapes/train.json, MAX\\_ITER 1" in (tmp_path / "tables.md").read_text()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("SEED: [1, 2]", "Did you mean SEEDS?"),
        ("SEEDS: [1, 1]", "would share"),
        ("ROWS: {a: {}, a: {}}", "a is given twice"),
        ("ROWS: {a b: {}, A/b: {}}", "would share"),
        ("ROWS: {a: {FROM: b}}", "names no row above"),
        ("ROWS: {a: {}, b: {FROM: a, SEEDS: [3]}}", "has no seed 3"),
        ("GRID: {SOLVER.BASE_LRR: [1, 2]}", "Did you mean SOLVER.BASE_LR?"),
        ("GRID: {SOLVER.MAX_ITER: [30,000, 45,000]}", "a comma ends a number"),
        ("GRID: {MODEL.ROI_RELATION_HEAD.LOSS.SCR.LAMBDA: [0.03, 0.06]}", "LAMBDA has no effect without"),
        ("GRID: {MODEL.ROI_RELATION_HEAD.CAUSAL.EFFECT_TYPE: [none, TDE]}", "EFFECT_TYPE has no effect without"),
        ("GRID: {SOLVER.SCHEDULE.PATIENCE: [1, 2]}", "has no effect without SOLVER.SCHEDULE.TYPE"),
        ("GRID: {TEST.DETECTIONS_PER_IMG: [50, 100]}", "has no effect in this framework"),
        ("SET: {TEST.RELATION.SCORER.MIXTURE.A: 0.3}", "MIXTURE.A has no effect without"),
        ("GRID: {SOLVER.BASE_LR: []}", "has no values"),
        ("GRID: {SOLVER.BASE_LR: [1, 2]}\nSET: {SEED: 1}", "comes from SEEDS"),
    ],
)
def test_a_bad_sweep_file(tmp_path, text, cause):
    (tmp_path / "sweep.yaml").write_text(f"CONFIG: {TINY}\n{text}\n")
    assert cause in refusal("sweep", tmp_path / "sweep.yaml", "OUTPUT_DIR", tmp_path)


@pytest.mark.parametrize(("goal", "chosen"), [(Goal("F@100"), 2), (Goal("mR@100"), 3), (Goal("mR@100", 60), 1)])
def test_a_goal_by_hand(goal, chosen):
    points = [(0.66, 0.2), (0.6, 0.3), (0.5, 0.4), (0.2, 0.45)]
    assert goal.choose([{"R@100": r, "mR@100": m, "F@100": 2 * r * m / (r + m)} for r, m in points]) == chosen


def test_a_curve_has_the_figures_of_separate_tests_and_chooses_on_validation(shapes, tmp_path):
    run = tiny(shapes, tmp_path, *NO_PIXELS)
    sgg("train", "--skip-test", *run)
    sgg("curve", "--points", 3, "--best", "mR@100", *run)
    curve = read(tmp_path / "curves/mixture.json")
    for trace, split in zip(curve["traces"], ("val", "test"), strict=True):
        for value, point in zip((0, 0.5, 1), trace["points"], strict=True):
            mixture = ["TEST.RELATION.SCORER.NAME", "mixture", "TEST.RELATION.SCORER.MIXTURE.A", value]
            sgg("test", *run, *mixture, "DATASETS.TO_TEST", split)
            assert point.items() <= metrics(tmp_path, split).items()
    on_validation = curve["traces"][0]["points"]
    assert on_validation[curve["chosen"]]["mR@100"] == max(point["mR@100"] for point in on_validation)

    least = 100 * on_validation[0]["R@100"] - 1e-6
    assert "MIXTURE.A 0\n" in sgg("curve", "--points", 3, "--best", "mR@100", "--min-recall", least, *run)
    assert "no value reaches R@100 99" in refusal("curve", "--min-recall", 99, *run)
    assert "chosen on test images" in refusal("curve", *run, "DATASETS.VAL", "shapes/test.json")
    assert "a curve has no A@K" in refusal("curve", "--best", "A@100", *run)
    assert "no number to vary" in refusal("curve", "--scorer", "dlfe", *run)
    assert "must be between 0 and 1" in refusal("curve", "--range", 0, 2, *run)


@pytest.fixture
def one_run(shapes, tmp_path):
    """The command of a sweep into `out`."""
    (tmp_path / "sweep.yaml").write_text(f"CONFIG: {TINY}\nSET: {{CONV_BODY: none}}")
    return ["sweep", tmp_path / "sweep.yaml", "DATASETS.ROOT", shapes, "OUTPUT_DIR", tmp_path / "out"]


@pytest.mark.parametrize("first", ["sweep", "report"])
def test_a_sweep_and_a_report_in_one_folder_both_keep_their_files(
    one_run, shapes, tmp_path, launched, monkeypatch, first
):
    monkeypatch.setattr("maskrcnn_benchmark.report.page.rendering.column_pictures", lambda *_: [])  # they are slow
    output = tmp_path / "out"
    sgg("train", *tiny(shapes, tmp_path / "other", *NO_PIXELS, "LOSS.NAME", "scr"))
    commands = {"sweep": one_run, "report": ["report", tmp_path / "other", "--output", output]}
    [second] = commands.keys() - {first}
    for name in (first, second, first, second):
        sgg(*commands[name])
    tables = [f"{name}.{suffix}" for name in ("tables", f"{second}_tables") for suffix in ("md", "tex", "csv")]
    others = ["report.html", "predicates.csv", "differences.md", "trade_off.png", "trade_off.pdf"]
    assert {path.name for path in output.glob("[!.]*.*")} == {*tables, *others}
    assert ("MOTIFS + SCR" in (output / "tables.md").read_text()) == (first == "report")
    assert ("MOTIFS + SCR" in (output / f"{second}_tables.md").read_text()) == (second == "report")


def test_commands_save_everything_although_nobody_reads_them(one_run, shapes, tmp_path):
    def unread(*arguments, redirection=""):
        command = ["sh", "-c", f'exec "$@" {redirection}', "sh", sys.executable, "-m", "maskrcnn_benchmark"]
        with subprocess.Popen(
            [*command, *words(*arguments)], stdout=subprocess.PIPE, stderr=subprocess.PIPE
        ) as process:
            process.stdout.close()
            assert (process.stderr.read(), process.wait()) == (b"", 0)

    unread(*one_run)
    assert table_of(tmp_path / "out").keys() == {"run"} and (tmp_path / "out/trade_off.pdf").is_file()
    predictions = tmp_path / "out/run/seed_0/inference/test/predictions.h5"
    score = ["score", "--ground-truth", shapes / "shapes/test.json", "--task", "predcls", "--predictions", predictions]
    for name, redirection in {"piped": "", "both": "2>&1", "closed": ">&-"}.items():
        unread(*score, "--output", tmp_path / f"{name}.json", redirection=redirection)
        assert read(tmp_path / f"{name}.json")["metrics"]["R@20"] == metrics(tmp_path / "out/run/seed_0")["R@20"]
    unread("report", tmp_path / "out", "--no-page")
    unread("compare", tmp_path / "out", tmp_path / "piped.json")


def test_a_sweep_finds_its_baseline_although_it_is_marked(shapes, tmp_path, launched):
    rows = "ROWS: {Ours: {LOSS.NAME: scr}, Base: {TO_VAL: true, DATASETS.VAL: shapes/test.json}}"
    (tmp_path / "sweep.yaml").write_text(f"CONFIG: {TINY}\nBASELINE: Base\nSET: {{CONV_BODY: none}}\n{rows}")
    printed = sgg("sweep", tmp_path / "sweep.yaml", "DATASETS.ROOT", shapes, "OUTPUT_DIR", tmp_path / "out")
    assert "Difference from Base (on validation images)" in printed


def test_a_test_and_a_curve_print_their_marks(shapes, tmp_path):
    found = [each for each in read(shapes / "shapes/detections.json") if each["image_id"] != "test_0003"]
    run = tiny(shapes, tmp_path, "BACKBONE.RANDOM", False, "DETECTIONS", write(tmp_path / "found.json", found))
    trained = sgg("train", "--task", "sgdet", *run)
    traced = sgg("curve", "--points", 2, "--config-file", tmp_path / "config.yml")
    for printed in (trained, traced.partition("With A")[2]):
        assert "1 of these images had no detections" in printed and "had no pretrained weights" in printed
    figure = curve_figure(read_curve(tmp_path / "curves/mixture.json"))
    names = [text.get_text().strip() for text in figure.axes[0].get_legend().get_texts()]
    assert names[:2] == ["val.json (random backbone)", "test.json (detections missing, random backbone)"]
    rings = [line.get_xydata()[0].tolist() for line in figure.axes[0].lines if line.get_markerfacecolor() == "none"]
    chosen = [trace.result.metrics for trace in read_curve(tmp_path / "curves/mixture.json").traces]
    assert names[2:] == ["chosen on validation"] and rings == [[100 * at["R@100"], 100 * at["mR@100"]] for at in chosen]
