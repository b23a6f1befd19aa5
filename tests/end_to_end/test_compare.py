"""`sgg compare`, and the intervals in reports."""

import csv
import io
import shutil

import pytest
from helpers import (
    NO_PIXELS,
    REPOSITORY,
    SCR,
    TASKS,
    TINY,
    edited,
    metrics,
    read,
    refusal,
    run_sweeps_in_this_process,
    sgg,
    tiny,
    write,
)

pytestmark = pytest.mark.xdist_group("compare")

STORED = REPOSITORY / "tests/support/stored"
ONE_TO_ONE = ["TEST.RELATION.MATCHING", "one_to_one"]


@pytest.fixture(scope="module")
def sweep(shapes, tmp_path_factory):
    root = tmp_path_factory.mktemp("compared")
    for row, settings in {"plain": [], "scr": SCR}.items():
        for seed in (0, 1):
            sgg("train", *tiny(shapes, root / f"{row}/seed_{seed}", *NO_PIXELS, *settings, "SEED", seed))
    return root


def compared(folder, *arguments):
    sgg("compare", *arguments, "--output", folder / "gap.json")
    return read(folder / "gap.json")["metrics"]


def test_folders_of_seeds(sweep, tmp_path):
    gaps = compared(tmp_path, sweep / "plain", sweep / "scr")
    assert {"R@20", "mR@100", "F@50", "ng-R@100", "pR@20", "tail-mR@100"} <= gaps.keys()
    for name, gap in gaps.items():
        a, b = (sum(metrics(sweep / f"{row}/seed_{seed}")[name] for seed in (0, 1)) / 2 for row in ("plain", "scr"))
        assert gap.keys() == {"a", "b", "difference", "low", "high"}
        assert (gap["a"], gap["b"], gap["difference"]) == pytest.approx((a, b, b - a))
        assert gap["low"] <= gap["difference"] <= gap["high"]
    assert gaps["R@20"]["low"] < gaps["R@20"]["high"]
    assert "On only 7 images" in sgg("compare", sweep / "plain", sweep / "scr")
    backwards = compared(tmp_path, sweep / "scr", sweep / "plain")["R@20"]
    assert backwards["low"] == pytest.approx(-gaps["R@20"]["high"], abs=0.02)

    rows = csv.DictReader(io.StringIO(sgg("report", sweep, "--format", "csv", "--no-page")))
    [row] = [row for row in rows if row["metric"] == "R@20" and row["baseline"]]
    assert (row["model"], row["baseline"]) == ("MOTIFS + SCR", "MOTIFS")
    assert float(row["low"]) == pytest.approx(100 * gaps["R@20"]["low"], abs=1e-3)
    for baseline in ("MOTIFS + SCR", sweep / "scr"):
        assert "Difference from MOTIFS + SCR, with 95%" in sgg("report", sweep, "--baseline", baseline, "--no-page")
    assert "Did you mean MOTIFS?" in refusal("report", sweep, "--baseline", "MOTIF")


@pytest.mark.parametrize("path", ["plain", "plain/seed_0"])
def test_a_method_against_itself(sweep, tmp_path, path):
    copy = shutil.copytree(sweep / path, tmp_path / "copy")
    for other in (sweep / path, copy):
        gaps = compared(tmp_path, sweep / path, other).values()
        assert {gap[key] for gap in gaps for key in ("difference", "low", "high")} == {0}


def test_predictions_of_any_model(sweep, shapes, tmp_path):
    plain, scr, test = sweep / "plain/seed_0", sweep / "scr/seed_0", shapes / "shapes/test.json"
    expected = compared(tmp_path, plain, scr)["mR@50"]
    sgg("predict", "--weights", scr, "--input", test, "--output", tmp_path / "graphs", "--no-pictures")
    theirs, stored = tmp_path / "graphs/predictions.json", plain / "inference/test/predictions.h5"
    scoring = ["--ground-truth", test, "--task", "predcls"]
    sgg("score", "--predictions", theirs, *scoring, "--output", tmp_path / "scored.json")
    for arguments in ([plain, theirs], [stored, theirs, *scoring], [plain, tmp_path / "scored.json"]):
        assert compared(tmp_path, *arguments)["mR@50"] == pytest.approx(expected)
    assert "give their --ground-truth" in refusal("compare", stored, theirs, "--task", "predcls")


def test_what_cannot_be_compared_is_named(sweep, shapes, tmp_path):
    def move_a_box(content):
        content["images"][0]["boxes"][0][2] += 1

    moved = edited(shapes / "shapes/test.json", tmp_path / "test.json", move_a_box)
    cases = {
        "the tasks are PredCls and SGCls": TASKS["sgcls"],
        "the protocols are vg and open_images": ["DATASETS.PROTOCOL", "open_images"],
        "the matchings are many_to_one and one_to_one": ONE_TO_ONE,
        "of 7 images, and shapes/val.json, of 5": ["DATASETS.TEST", "shapes/val.json"],
        "have other images or annotations": ["DATASETS.TEST", moved],
    }
    for number, (cause, settings) in enumerate(cases.items()):
        sgg("train", *tiny(shapes, tmp_path / str(number), *NO_PIXELS, "SOLVER.MAX_ITER", 0, *settings))
        assert cause in refusal("compare", sweep / "plain", tmp_path / str(number))
    assert compared(tmp_path, tmp_path / "1", tmp_path / "1").keys() == {"R@50", "mR@50", "present-mR@50"}
    assert "holds several methods" in refusal("compare", sweep, sweep / "plain")
    assert "no result with --matching" in refusal("compare", sweep / "plain", sweep / "scr", "--matching", "one_to_one")

    rows = csv.DictReader(io.StringIO(sgg("report", sweep / "plain", tmp_path / "2", "--format", "csv", "--no-page")))
    assert sorted("one-to-one" in row["table"] for row in rows if row["metric"] == "R@20") == [False, True]


def test_a_runs_latest_test_counts(sweep, tmp_path):
    run = shutil.copytree(sweep / "plain/seed_0", tmp_path / "run")
    sgg("test", "--config-file", run / "config.yml", "TEST.RELATION.SCORER.NAME", "mixture")
    [earlier] = run.glob("inference/test__*")
    gap = compared(tmp_path, earlier, run)["R@20"]
    assert (gap["a"], gap["b"]) == pytest.approx((metrics(sweep / "plain/seed_0")["R@20"], metrics(run)["R@20"]))


def test_edited_figures_get_no_interval(sweep, tmp_path):
    file = shutil.copytree(sweep / "scr/seed_0", tmp_path / "run") / "inference/test/metrics.json"
    write(file, read(file) | {"metrics": read(file)["metrics"] | {"R@20": 0.999}})
    assert "has R@20 0.9990, but" in refusal("compare", sweep / "plain", tmp_path / "run")
    assert "No intervals for MOTIFS + SCR" in sgg("report", sweep / "plain", tmp_path / "run", "--no-page")


def test_the_output_replaces_only_an_earlier_one(sweep, shapes, tmp_path):
    predictions = sweep / "plain/seed_0/inference/test/predictions.h5"
    scoring = ["--ground-truth", shapes / "shapes/test.json", "--task", "predcls", "--predictions", predictions]
    sgg("score", *scoring, "--output", tmp_path / "scored.json")
    for file in (tmp_path / "scored.json", write(tmp_path / "mine.json", {"a": 1})):
        assert "would be overwritten" in refusal("compare", sweep / "plain", sweep / "scr", "--output", file)


def test_runs_of_release_0_2(tmp_path):
    methods = STORED / "version_2_methods"
    gaps = compared(tmp_path, methods / "nice", methods / "pe_net")
    for name in ("R@100", "ng-mR@50", "zR@100"):
        assert (gaps[name]["a"], gaps[name]["b"]) == (
            metrics(methods / "nice")[name],
            metrics(methods / "pe_net")[name],
        )

    moved = [shutil.copytree(methods / name, tmp_path / name) for name in ("nice", "pe_net")]
    assert "as --ground-truth" in refusal("compare", *moved)
    assert compared(tmp_path, *moved, "--ground-truth", STORED / "test.json") == gaps


def test_a_report_keeps_a_sweeps_rows(shapes, tmp_path, monkeypatch):

    run_sweeps_in_this_process(monkeypatch)
    rows = "ROWS: {Ours: {MODEL.ROI_RELATION_HEAD.LOSS.NAME: scr}, Baseline: {}}"
    (tmp_path / "sweep.yaml").write_text(f"CONFIG: {TINY}\nBASELINE: Baseline\nMETRICS: [R@20, parameters]\n{rows}")
    printed = sgg("sweep", tmp_path / "sweep.yaml", "DATASETS.ROOT", shapes, *NO_PIXELS, "OUTPUT_DIR", tmp_path / "out")
    assert "Difference from Baseline" in printed and "params (M)" in printed
    assert (tmp_path / "out/trade_off.pdf").read_bytes().startswith(b"%PDF")
    table = csv.DictReader(io.StringIO(sgg("report", tmp_path / "out", "--format", "csv", "--no-page")))
    assert [row["model"] for row in table if row["metric"] == "R@20"] == ["Ours", "Baseline"]
