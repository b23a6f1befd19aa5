"""The way to the paper's tables, on a miniature Visual Genome."""

import os
import pickle
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import (
    NO_PIXELS,
    REPOSITORY,
    identical,
    logged,
    metrics,
    outcome,
    read,
    refusal,
    run_sweeps_in_this_process,
    sgg,
    tiny,
    torchrun,
    weights,
    words,
)
from miniatures import NARROW, lay_out_visual_genome, narrow_head, write_glove

from maskrcnn_benchmark.config.loading import load_config
from maskrcnn_benchmark.config.schema import flatten
from maskrcnn_benchmark.engine import training, training_log
from maskrcnn_benchmark.report.tables import paper_runs
from maskrcnn_benchmark.workflows.sweep.processes import share_of_gpus

VG_TEST = "VG_stanford_filtered_with_attribute_test"
SCR_ROW = "configs/paper/motifs_scr/predcls.yaml"
MISSING = {
    "datasets/vg/VG-SGG-with-attri.h5": "DATASET.md of github.com/KaihuaTang",
    "datasets/vg/VG-SGG-dicts-with-attri.json": "datasets/vg of github.com/KaihuaTang",
    "datasets/vg/image_data.json": "datasets/vg of github.com/KaihuaTang",
    "datasets/vg/VG_100K": "images2.zip",
    "datasets/glove/glove.6B.200d.txt": "glove.6B.zip",
    "checkpoints/pretrained_faster_rcnn/model_final.pth": "Pretrained Models",
}
SHORT = [*NARROW, "SOLVER.MAX_ITER", 2, "SOLVER.IMS_PER_BATCH", 2]


@pytest.fixture(scope="module")
def laid_out(tmp_path_factory):
    """A working directory with all that the docs ask for: the data, GloVe and a trained detector."""
    folder = tmp_path_factory.mktemp("paper")
    lay_out_visual_genome(folder / "datasets")
    write_glove(folder / "datasets/glove", read(folder / "datasets/vg/VG-SGG-dicts-with-attri.json")["label_to_idx"])
    sgg(
        *("train", "--skip-test", "--config-file", "configs/e2e_relation_detector_X_101_32_8_FPN_1x.yaml", *SHORT),
        *("DATASETS.ROOT", folder / "datasets", "MODEL.WEIGHT", "", "SOLVER.TO_VAL", False),
        *("OUTPUT_DIR", folder / "checkpoints/pretrained_faster_rcnn"),
    )
    return folder


def missing_in(message):
    lines = [line.strip().partition(": ") for line in message.splitlines() if line.startswith("  ")]
    return {path: rest for path, _, rest in lines}


@pytest.mark.parametrize("command", [["check-data", "--config-file", SCR_ROW], ["train", "--config-file", SCR_ROW]])
def test_one_message_lists_all_that_a_run_lacks(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code, _, message = outcome(command)
    assert code == 1 and missing_in(message).keys() == MISSING.keys()
    assert all(MISSING[path] in rest for path, rest in missing_in(message).items())
    assert not list(tmp_path.iterdir())


def test_one_message_lists_all_that_a_table_lacks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code, printed, message = outcome(["table", 1, "--train"])
    assert (code, printed) == (1, "") and not list(tmp_path.iterdir())
    assert missing_in(message).keys() == {*MISSING, "checkpoints/pretrained_dt2/resnet101_VG.pth"}


def test_checking_a_config_whose_files_are_there(laid_out, monkeypatch):
    monkeypatch.chdir(laid_out)
    printed = sgg("check-data", "--config-file", SCR_ROW)
    assert printed.count("found  ") == len(MISSING) and printed.endswith("No problems.\n")
    assert "glove.6B.300d.txt: not found" in refusal("check-data", "--config-file", SCR_ROW, "RH.EMBED_DIM", 300)
    message = refusal("check-data", "--config-file", "configs/paper/kern/sgdet.yaml")
    assert "Train configs/paper/kern/sgcls.yaml first" in message


def test_a_tables_script_is_killed_and_finishes_when_repeated(laid_out, tmp_path, monkeypatch):
    rows = "^(freq|motifs_scr)/predcls"
    settings = [*SHORT, "SOLVER.MAX_ITER", 30, "SOLVER.CHECKPOINT_PERIOD", 2]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    script = subprocess.Popen(
        ["bash", REPOSITORY / "scripts/table1.sh", *words(*settings)],
        env=os.environ | {"ROWS": rows, "RUNS": str(tmp_path / "runs"), "PATH": path, "OMP_NUM_THREADS": "1"},
        cwd=laid_out,
        start_new_session=True,
    )
    run = tmp_path / "runs/motifs_scr/predcls"
    while not (run / "last_checkpoint").exists():
        assert script.poll() is None
        time.sleep(0.01)
    os.killpg(script.pid, signal.SIGKILL)
    script.wait()
    assert not (run / "model_final.pth").exists()
    time.sleep(1)  # TensorBoard orders event files by the second in which they were opened

    monkeypatch.chdir(laid_out)
    commands = run_sweeps_in_this_process(monkeypatch)
    printed = sgg("table", 1, "--train", "--rows", rows, "--runs", tmp_path / "runs", *settings)
    assert commands == ["train"] and "freq/predcls, seed 0: finished" in printed and "Resuming from" in printed
    assert sorted(logged(run, "train/loss")) == [30]
    # These settings are not the paper's, so its table stays blank, and the figures follow it.
    assert "- (15.8)" in printed and "left out, for differing from the recipe: INPUT.MIN_SIZE_TRAIN is 64" in printed
    assert printed.splitlines()[-1].split()[-1] == f"{100 * metrics(run, VG_TEST)['R@100']:.2f}"


def test_kerns_tasks_start_from_one_another(laid_out, tmp_path, monkeypatch):
    monkeypatch.chdir(laid_out)
    commands = run_sweeps_in_this_process(monkeypatch)
    settings = [*SHORT, *narrow_head("KERNPredictor"), "SOLVER.BASE_LR", 0]

    def narrow_recipe(row, setting):
        return flatten(load_config(f"configs/paper/{row}/{setting}.yaml", words(*settings), allow_idle=True))

    monkeypatch.setattr(paper_runs, "paper_config", narrow_recipe)
    printed = sgg("table", 1, "--train", "--rows", "kern/sgdet", "--runs", tmp_path, *settings)
    assert f"{100 * metrics(tmp_path / 'kern/sgcls', VG_TEST)['R@100']:.2f} (37.4)" in printed
    assert "left out" not in printed
    assert commands == ["train"] * 3
    for earlier in ("predcls", "sgcls"):
        assert f"Starting from {tmp_path}/kern/{earlier}/model_best.pth" in printed
    predcls, sgcls, sgdet = (weights(tmp_path / "kern" / task) for task in ("predcls", "sgcls", "sgdet"))
    assert predcls["head.classifier.weight"].equal(sgdet["head.classifier.weight"])
    assert sgcls["head.objects.classifier.weight"].equal(sgdet["head.objects.classifier.weight"])


def test_rows_that_lack_nothing_run_although_another_does(laid_out, tmp_path, monkeypatch):
    monkeypatch.chdir(laid_out)
    run_sweeps_in_this_process(monkeypatch)
    message = refusal("table", 1, "--train", "--rows", "(freq|dt2_acbs)/predcls", "--runs", tmp_path, *SHORT)
    assert "1 of 2 runs cannot start" in message and "github.com/a-lakh/DT2-ACBS" in message
    assert metrics(tmp_path / "freq/predcls", VG_TEST)["R@100"] > 0


def test_a_tables_rows_go_to_slurm_in_the_order_of_their_models(laid_out, tmp_path, monkeypatch):
    """The three programs of Slurm are stand-ins. The one job that is then run is the one that it would start."""
    queue = tmp_path / "queue"
    programs = {
        "srun": "",
        "squeue": "",
        "sbatch": f'echo "$1" >> {queue}; echo "Submitted batch job $(wc -l < {queue})"',
    }
    for name, text in programs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.chdir(laid_out)
    runs, settings = tmp_path / "runs", [*SHORT, *narrow_head("KERNPredictor")]
    sgg("table", 1, "--train", "--rows", "kern/sgcls", "--runs", runs, *settings, "--slurm", "gpus-per-node=2")
    first, second = ((runs / f"slurm/{job}_submission.sh").read_text() for job in (1, 2))
    assert "--gpus-per-node=2" in first and "dependency" not in first and "--dependency=afterok:1" in second

    run_sweeps_in_this_process(monkeypatch)
    job = pickle.loads((runs / "slurm/1_submitted.pkl").read_bytes()).function
    job()
    assert job.processes == 2 and (runs / "kern/predcls/model_best.pth").exists()


@pytest.mark.parametrize(
    ("jobs", "slurm", "processes"),
    [
        (1, None, 8),
        (3, None, 2),
        (16, None, 1),
        (1, [], 1),
        (1, ["time=5", "gpus-per-node=4"], 4),
        (1, ["gres=gpu:a100:2"], 2),
    ],
)
def test_a_row_gets_its_share_of_the_gpus(jobs, slurm, processes, monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 8)
    assert share_of_gpus(jobs, slurm) == processes


def test_more_processes_than_images_train_as_so_many_do(shapes, tmp_path):
    for processes in (2, 3):
        settings = tiny(shapes, tmp_path / str(processes), *NO_PIXELS, "SOLVER.IMS_PER_BATCH", 2)
        printed = torchrun(processes, "-m", "maskrcnn_benchmark", "train", *settings).stdout
    assert "only 2 of the 3 processes train" in printed
    identical(tmp_path / "2", tmp_path / "3")


def test_a_run_says_early_how_long_it_will_take(shapes, tmp_path, monkeypatch):
    """Loading takes 100 s, and each step 4 s."""
    clock, take_step = SimpleNamespace(now=0), training.take_step

    def slow_step(state, *others):
        clock.now += 4 if state.step else 100
        return take_step(state, *others)

    monkeypatch.setattr(training, "take_step", slow_step)
    monkeypatch.setattr(training_log, "time", SimpleNamespace(monotonic=lambda: clock.now))
    printed = sgg("train", "--skip-test", *tiny(shapes, tmp_path, *NO_PIXELS, "SOLVER.MAX_ITER", 24))
    assert printed.count("will take") == 1
    assert "At 4 s a step, the remaining 17 steps will take about 0:01:08." in printed
