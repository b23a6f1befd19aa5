"""A sweep's SELECT, and the grids of single rows."""

import csv
import shlex
import shutil
from types import SimpleNamespace

import pytest
from helpers import TINY, edited, metrics, outcome, read, refusal, run_sweeps_in_this_process, sgg, write

TWO_METHODS = """
SELECT: F@100
BASELINE: SCR
ROWS:
  SCR: {LOSS.NAME: scr, GRID: {BASE_LR: [0.01, 1e-6]}, CURVES: [mixture]}
  plain: {}
  adjusted: {FROM: plain, SCORER.NAME: logit_adjustment, GRID: {SCORER.LOGIT_ADJUSTMENT.TAU: [0, 5]}}
"""
ADJUSTED = "SELECT: R@20\nSET: {SCORER.NAME: logit_adjustment}\nGRID: {SCORER.LOGIT_ADJUSTMENT.TAU: [%s]}"


@pytest.fixture
def launched(monkeypatch):
    return run_sweeps_in_this_process(monkeypatch)


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def sweep(shapes, tmp_path, output, launched):
    """Writes a sweep file, and gives its command."""

    def command(text):
        (tmp_path / "sweep.yaml").write_text(f"CONFIG: {TINY}\n{text}")
        launched.clear()
        return ["sweep", tmp_path / "sweep.yaml", "DATASETS.ROOT", shapes, "OUTPUT_DIR", output, "CONV_BODY", "none"]

    return command


def rows_with_a_test(output):
    return {file.parents[3].name for file in output.glob("*/*/inference/test/metrics.json")}


def table(output, title, metric):
    with (output / "tables.csv").open(encoding="utf-8-sig") as file:
        return {row["model"]: row for row in csv.DictReader(file) if title in row["table"] and row["metric"] == metric}


def set_validation(output, row, figures):
    """Give each seed of a row this R@20 on validation."""
    for seed, figure in enumerate(figures):
        file = output / row / f"seed_{seed}/inference/val/metrics.json"
        content = read(file)
        content["metrics"]["R@20"] = figure
        write(file, content)


def test_each_method_tests_only_its_best_point(sweep, output, launched):
    sgg(*sweep(TWO_METHODS))
    assert launched == [*["train", "test"] * 2, "train", "test", "test", "train", "curve", "test"]
    winners = []
    for rows in (["SCR_BASE_LR_1e-6", "SCR_BASE_LR_0.01"], ["adjusted_TAU_0", "adjusted_TAU_5"]):
        figures = {row: metrics(output / row / "seed_0", "val")["F@100"] for row in rows}
        assert len(set(figures.values())) == 2
        winners.append(max(figures, key=figures.get))
    assert rows_with_a_test(output) == {"plain", *winners}
    assert [file.parents[2].name for file in output.glob("*/*/curves/*.json")] == winners[:1]

    scr, adjusted = (" ".join(name.replace("_", ", ", 1).rsplit("_", 1)) for name in winners)
    tests = table(output, "test", "F@100")
    assert list(tests) == [scr, "plain", adjusted] and tests["plain"]["baseline"] == scr
    on_validation = table(output, "Validation of SCR", "F@100")
    expected = 100 * metrics(output / winners[0] / "seed_0", "val")["F@100"]
    assert len(on_validation) == 2 and float(on_validation[f"{scr} (chosen)"]["mean"]) == pytest.approx(
        expected, abs=1e-4
    )

    saved = (output / "tables.md").read_text()
    for checkpoint in output.rglob("*.pth"):
        checkpoint.unlink()
    sgg(*sweep(TWO_METHODS))
    assert not launched and (output / "tables.md").read_text() == saved


def test_the_mean_over_seeds_decides_and_test_options_share_a_model(sweep, output, launched):
    sgg(*sweep("SEEDS: [0, 1]\n" + ADJUSTED % "0, 1"))
    models = sorted(output.rglob("model_final.pth"))
    assert [model.parent for model in models] == [output / "run/seed_0", output / "run/seed_1"]
    written = [model.stat().st_mtime_ns for model in models]
    [first_winner] = rows_with_a_test(output)

    # The grid grows at its front. The new point is only validated.
    grown = "SEEDS: [0, 1]\n" + ADJUSTED % "2, 0, 1"
    set_validation(output, first_winner, [1, 1])
    sgg(*sweep(grown))
    assert launched == ["test", "test"] and rows_with_a_test(output) == {first_winner}

    set_validation(output, "TAU_0", [0.9, 0.1])
    set_validation(output, "TAU_1", [0.1, 0.9])
    set_validation(output, "TAU_2", [0.6, 0.6])
    printed = sgg(*sweep(grown))
    assert launched == ["test", "test"] and rows_with_a_test(output) == {first_winner, "TAU_2"}
    assert "Chosen, with a mean R@20 of 60.00: TAU 2." in printed
    assert f"Tested earlier, and now left out of the test's table: {first_winner.replace('_', ' ')}." in printed
    assert {name: row["seeds"] for name, row in table(output, "test", "R@20").items()} == {"TAU 2": "2"}

    set_validation(output, "TAU_2", [0.5, 0.5])
    assert "TAU 2.\nIt ties with TAU 0; TAU 1, and comes first" in sgg(*sweep(grown))
    set_validation(output, "TAU_1", [None, 1])
    assert "TAU 1 has no R@20" in refusal(*sweep(grown))
    assert [model.stat().st_mtime_ns for model in models] == written


def test_a_row_takes_the_grid_that_it_is_from(sweep):
    text = """
SELECT: F@20
ROWS:
  SCR: {LOSS.NAME: scr, GRID: {SCR.LAMBDA: [0.03, 0.06]}}
  mixed: {FROM: SCR, SCORER.NAME: mixture, GRID: {SCORER.MIXTURE.A: [0.2, 0.4]}}
  staged: {FROM: SCR, STAGES.NAME: bpl_sa, SCORER.NAME: mixture, GRID: {SCORER.MIXTURE.A: [0.2, 0.4]}}
"""
    printed = sgg(*sweep(text), "--dry-run")
    commands = [shlex.split(line) for line in printed.splitlines() if line.startswith("  sgg ")]
    trained = [command[command.index("OUTPUT_DIR") + 1].split("/")[-2] for command in commands if command[1] == "train"]
    assert trained == ["SCR_LAMBDA_0.03", "SCR_LAMBDA_0.06", "staged_LAMBDA_0.03", "staged_LAMBDA_0.06"]
    [mixed] = [line for line in printed.splitlines() if "/mixed_LAMBDA_0.06_A_0.2/" in line and "  sgg " in line]
    assert "SCR_LAMBDA_0.06/seed_0/model_final.pth DATASETS.TO_TEST val" in mixed
    assert "SELECT F@20 for mixed: no winner yet, since 4 of 4 runs" in printed


@pytest.mark.parametrize("broken", ["BASE_LR: [0.002, fast]", "MODEL.WEIGHT: ['', gone.pth]"])
def test_no_winner_is_chosen_among_fewer(sweep, output, broken):
    rows = f"ROWS:\n  a: {{GRID: {{{broken}}}}}\n  b: {{GRID: {{MAX_ITER: [1]}}}}"
    code, printed, error = outcome(sweep(f"SELECT: R@20\n{rows}"))
    assert code == 1 and "1 of 3 runs failed" in error
    assert "SELECT R@20 for a: no winner yet, since 1 of 2 runs" in printed
    assert rows_with_a_test(output) == {"b_MAX_ITER_1"}


def test_without_a_grid_the_rows_compete_and_a_dry_run_lists_the_work(sweep, output):
    command = [*sweep("SELECT: mR@20\nROWS: {plain: {}, SCR: {LOSS.NAME: scr}}"), "TO_VAL", True, "--dry-run"]
    for expected in (["train", "test"] * 2, ["train"], []):
        printed = sgg(*command)
        commands = [shlex.split(line)[1:] for line in printed.splitlines() if line.startswith("  sgg ")]
        assert [words[0] for words in commands] == expected
        for words in commands:
            sgg(*words)
    assert len(rows_with_a_test(output)) == 1 and "(chosen)" in printed and "May be too high" not in printed


def test_on_slurm_the_next_command_submits_the_winners_test(sweep, output, monkeypatch):
    pytest.importorskip("submitit")
    queue = []

    def submit(job, folder, options, after):
        queue.append(job)
        return str(len(queue))

    slurm = "maskrcnn_benchmark.workflows.sweep.slurm"
    monkeypatch.setattr(f"{slurm}.shutil", SimpleNamespace(which=str))
    monkeypatch.setattr(f"{slurm}._submit", submit)
    monkeypatch.setattr(f"{slurm}._queued_jobs", lambda: {str(number + 1): "PENDING" for number in range(len(queue))})
    for jobs, tested in ((3, 0), (1, 1), (0, 1)):
        for _ in range(2):  # the second finds them in the queue
            sgg(*sweep(ADJUSTED % "0, 1"), "--slurm")
            assert len(queue) == jobs
        while queue:
            queue.pop(0)()
        assert len(rows_with_a_test(output)) == tested
    assert len(table(output, "test", "R@20")) == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("SELECT: f@100", "Did you mean F@100?"),
        ("SELECT: time", "is not a metric"),
        ("SELECT:", "takes the metric"),
        ("SELECT: F@100\nSET: {DATASETS.VAL: []}", "DATASETS.VAL is empty"),
        ("SELECT: F@100\nSET: {DATASETS.VAL: gone.json}", "gone.json"),
        ("SELECT: F@100\nSET: {DATASETS.TEST: gone.json}", "gone.json"),
        ("SELECT: F@100\nSET: {DATASETS.VAL: shapes/test.json}", "would be chosen on test images"),
        ("SELECT: F@100\nSET: {DATASETS.VAL: shapes/train.json}", "is also in the training set"),
        ("SELECT: F@100\nSET: {DATASETS.VAL: [shapes/val.json, shapes/test.json]}", "one validation set"),
        ("SELECT: F@100\nSET: {DATASETS.NOVEL: ovr}", "DATASETS.NOVEL would choose the model"),
        ("SELECT: F@100\nGRID: {DATASETS.VAL: [shapes/val.json, other.json]}", "differ in DATASETS.VAL"),
        ("SELECT: F@100\nGRID: {USE_GT_OBJECT_LABEL: [true, false]}", "differ in the task"),
        ("SELECT: F@100\nGRID: {MATCHING: [many_to_one, one_to_one]}", "differ in TEST.RELATION.MATCHING"),
        ("SELECT: F@100\nGRID: {MAX_ITER: [1, 2]}\nBASELINE: MAX_ITER 1", "no row that is sure to be tested"),
        ("ROWS: {a: {GRID: {MAX_ITER: []}}}", "GRID has no values for MAX_ITER"),
    ],
)
def test_what_cannot_be_chosen_is_refused_before_any_training(sweep, output, launched, text, cause):
    assert cause in refusal(*sweep(text))
    assert not launched and not output.exists()


def test_a_validation_result_never_takes_the_place_of_a_test(sweep, shapes, tmp_path):
    namesake = edited(shapes / "shapes/val.json", tmp_path / "held_out/test.json", lambda content: None)
    assert "would share a folder" in refusal(*sweep("SELECT: F@100"), "DATASETS.VAL", namesake)


def test_a_changed_validation_set_is_scored_again(sweep, shapes, tmp_path, output):
    root = shutil.copytree(shapes, tmp_path / "data")
    command = [*sweep(ADJUSTED % "0, 1"), "DATASETS.ROOT", root]
    sgg(*command)
    edited(shapes / "shapes/val.json", root / "shapes/val.json", lambda content: content["images"].pop())
    sgg(*command)
    assert len(table(output, "(4 images", "R@20")) == 2


def test_across_data_sets_the_images_that_chose_are_left_out(sweep, shapes, tmp_path, output):
    def annotated_again(content):
        content["predicate_classes"][0] = "akin to"
        content["images"] += read(validation)["images"]

    validation = edited(shapes / "shapes/val.json", tmp_path / "val.json", lambda content: None)
    other = edited(shapes / "shapes/test.json", tmp_path / "test.json", annotated_again)
    command = [*sweep("SELECT: R@20"), "DATASETS.TEST", other, "DATASETS.ACROSS", True]
    assert "would be chosen on test images" in refusal(*command)  # without TO_VAL, the model does not know them
    sgg(*command, "TO_VAL", True)
    assert read(output / "run/seed_0/inference/test/metrics.json")["images_left_out"] == 5
