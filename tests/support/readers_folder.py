"""The folder in which a reader follows the docs: shortened configs, a finished `sgg demo`, and the reader's own files.

A test file that names this module in `pytest_plugins` gets its fixtures. PYTEST_DONT_REWRITE
"""

import os
import re
import shutil
from functools import partial

import pytest
import yaml
from helpers import REPOSITORY, read, run_sweeps_in_this_process, sgg, words
from miniatures import NARROW
from plugin_examples import forget_plugins

from maskrcnn_benchmark import InputError
from maskrcnn_benchmark.common.hub import model_folder
from maskrcnn_benchmark.data.shapes import draw_shapes
from maskrcnn_benchmark.drawing import figures

LONG_ENOUGH_TO_LEARN = ["SOLVER.MAX_ITER", 20, "SOLVER.WARMUP_ITERS", 1]  # for the demo's curves and comparisons
_NAME_THE_SHIPPED_CONFIGS = ("config.loading", "workflows.sweep.paper", "report.tables.paper_runs")
_FULL_WIDTH = ("e2e_relation_detector_X_101_32_8_FPN_1x.yaml", "e2e_relation_X_101_32_8_FPN_1x.yaml")


def change_config(path, *settings):
    """`settings` are keys and values, as on a command line."""
    config = yaml.safe_load(path.read_text())
    for key, value in zip(words(*settings[::2]), settings[1::2], strict=True):
        *sections, name = key.split(".")
        section = config
        for inner in sections:
            section = section.setdefault(inner, {})
        section[name] = value
    path.write_text(yaml.safe_dump(config))


def result(run, split="test"):
    """What a test of the run in checkpoints/ has saved."""
    return read(f"checkpoints/{run}/inference/{split}/metrics.json")


def shorten(configs):
    """Few steps on few images, narrow networks for Visual Genome, and no cache in the user's home."""
    for path in configs.rglob("*.yaml"):
        text = re.sub(r"\bMAX_ITER: \d+", "MAX_ITER: 3", path.read_text())
        path.write_text(re.sub(r"\bIMS_PER_BATCH: \d+", "IMS_PER_BATCH: 4", text))
    for name in _FULL_WIDTH:
        change_config(configs / name, *NARROW, "SOLVER.IMS_PER_BATCH", 2)
    change_config(configs / "photos.yaml", "MODEL.FEATURE_CACHE.DIR", "feature_cache")


def enter(folder, monkeypatch):
    """Work in the folder, with its configs in place of the shipped ones."""
    monkeypatch.chdir(folder)
    for module in _NAME_THE_SHIPPED_CONFIGS:
        monkeypatch.setattr(f"maskrcnn_benchmark.{module}.SHIPPED", folder / "configs")
    let_the_demo_draw(monkeypatch, test_images=6)


def let_the_demo_draw(monkeypatch, test_images):
    few_shapes = partial(draw_shapes, sizes={"train": 24, "val": 4, "test": test_images})
    monkeypatch.setattr("maskrcnn_benchmark.data.shapes.draw_shapes", few_shapes)


@pytest.fixture(scope="session")
def short_configs(tmp_path_factory):
    configs = shutil.copytree(REPOSITORY / "configs", tmp_path_factory.mktemp("short") / "configs")
    shorten(configs)
    return configs


@pytest.fixture(scope="session")
def finished_demo(short_configs, tmp_path_factory):
    """The data and the two runs that `sgg demo` leaves."""
    folder = tmp_path_factory.mktemp("demo")
    shutil.copytree(short_configs, folder / "configs")
    change_config(folder / "configs/demo/relations.yaml", *LONG_ENOUGH_TO_LEARN)
    with pytest.MonkeyPatch.context() as patch:
        enter(folder, patch)
        patch.setattr("maskrcnn_benchmark.report.saving.save_report", lambda *_: None)  # for speed
        sgg("demo")
    return folder / "checkpoints"


@pytest.fixture
def reader(short_configs, tmp_path, monkeypatch):
    """The working directory of a reader who has run nothing yet."""
    shutil.copytree(short_configs, tmp_path / "configs")
    enter(tmp_path, monkeypatch)
    forget_plugins(monkeypatch)
    run_sweeps_in_this_process(monkeypatch)
    monkeypatch.setattr("PIL.Image.Image.show", lambda image: None)
    return tmp_path


@pytest.fixture
def after_the_demo(reader, finished_demo):
    shutil.copytree(finished_demo, reader / "checkpoints")
    return reader


@pytest.fixture
def blank_figures(monkeypatch):
    """Rendering takes most of a report's time. The test of comparing.md does render its figures."""
    encoded = figures.encoded
    monkeypatch.setattr(figures, "encoded", lambda figure, kind="png": encoded(figures.new_figure(1, 1), kind))


@pytest.fixture
def tiny_networks(reader, hub):
    """The `hub` fixture's networks in configs/photos.yaml, for the pages that train on many images."""
    networks = ["TEXT_ENCODER", str(hub / "text"), "MODEL.HUB_DETECTOR.NAME", str(hub / "owlvit")]
    change_config(reader / "configs/photos.yaml", *networks)


@pytest.fixture(scope="session")
def real_networks():
    """Downloads the ready model's detector and text encoder, unless they are on this machine."""
    config = (REPOSITORY / "maskrcnn_benchmark/ready_model/config.json").read_text()
    for name in re.findall(r'"([\w./-]+@[0-9a-f]{40})"', config):
        try:
            model_folder(name)
        except InputError as error:
            if "Check the name and the network" not in str(error):  # the Hub has answered
                raise
            pytest.skip(f"the Hugging Face Hub cannot be reached: {error}")


@pytest.fixture
def slurm(tmp_path_factory, monkeypatch):
    """Stand-ins for Slurm's programs. Returns the file that gains a line for each job."""
    folder = tmp_path_factory.mktemp("slurm")
    queue = folder / "queue"
    sbatch = f'echo "$1" >> {queue}; echo "Submitted batch job $(wc -l < {queue})"'
    for name, text in {"srun": "", "squeue": "", "sbatch": sbatch}.items():
        (folder / name).write_text(f"#!/bin/sh\n{text}\n")
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    return queue
