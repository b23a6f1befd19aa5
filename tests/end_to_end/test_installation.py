"""The package as users get it: built from the sources, installed elsewhere, and run outside the checkout."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import REPOSITORY, launch, metrics, read

from maskrcnn_benchmark.cli.main import COMMANDS

pytestmark = pytest.mark.xdist_group("installation")

_SOURCES = ("maskrcnn_benchmark", "configs", "setup.py", "pyproject.toml", "requirements.txt", "README.md", "LICENSE")


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A folder that holds the installed wheel. Its dependencies are those of this environment."""
    folder = tmp_path_factory.mktemp("installation")
    (folder / "source").mkdir()
    for name in _SOURCES:
        (shutil.copytree if (REPOSITORY / name).is_dir() else shutil.copy)(REPOSITORY / name, folder / "source" / name)
    launch("-m", "build", "--no-isolation", "--outdir", folder, folder / "source")  # a wheel, by way of an sdist
    [wheel] = folder.glob("*-py3-none-any.whl")
    launch("-m", "pip", "install", "--no-deps", "--no-index", "--target", folder / "site", wheel)
    return folder / "site"


def test_the_wheel_finds_every_shipped_config(installed, tmp_path):
    script = "from maskrcnn_benchmark.config.loading import *; print(*SHIPPED.rglob('*.yaml'), sep='\\n')"
    found = launch("-c", script, cwd=tmp_path, PYTHONPATH=str(installed)).stdout.splitlines()
    shipped = {Path(path).relative_to(installed / "maskrcnn_benchmark") for path in found}
    assert shipped == {path.relative_to(REPOSITORY) for path in REPOSITORY.glob("configs/**/*.yaml")}
    assert "(33.6)" in launch(installed / "bin/sgg", "table", 1, cwd=tmp_path, PYTHONPATH=str(installed)).stdout


def test_the_ready_model_is_in_the_wheel(installed, tmp_path):
    """Given boxes and names that it knows, it needs no download."""
    assert sum(file.stat().st_size for file in (installed / "maskrcnn_benchmark/ready_model").iterdir()) < 5_000_000
    script = (
        "import numpy, maskrcnn_benchmark as m; print(m.__file__); image = numpy.zeros((400, 400, 3), 'uint8');"
        "print(m.Predictor()(image, [[150, 30, 250, 250], [60, 140, 350, 390]], ['person', 'horse']).triplets()[0])"
    )
    printed = launch("-c", script, cwd=tmp_path, PYTHONPATH=str(installed), HF_HUB_OFFLINE="1").stdout
    assert printed.startswith(str(installed)) and re.search("'person', '(riding|on)', 'horse'", printed)


@pytest.mark.slow
def test_the_installed_ready_model_finds_a_scene(installed, real_data, tmp_path):
    """The photograph shows two people and a frisbee."""
    photograph = real_data / "vrd_photos" / read(real_data / "vrd_photos/val.json")["images"][15]["file"]
    command = [installed / "bin/sgg", "predict", "--input", photograph, "--output", "graphs", "--all-triplets"]
    for offline in ("0", "1"):
        launch(*command, cwd=tmp_path, PYTHONPATH=str(installed), HF_HUB_OFFLINE=offline)
        assert ",1,person,holding,frisbee," in (tmp_path / "graphs/triplets.csv").read_text(encoding="utf-8-sig")


def test_the_demo_shows_the_papers_claim(installed, tmp_path):
    printed = launch(
        installed / "bin/sgg", "demo", "--output", "my demo", cwd=tmp_path, PYTHONPATH=str(installed)
    ).stdout
    plain, balanced = (metrics(tmp_path / "my demo" / loss) for loss in ("cross_entropy", "scr"))
    assert balanced["mR@100"] - plain["mR@100"] > max(0.2, plain["R@100"] - balanced["R@100"])
    rows = printed.splitlines()[-4:-2]
    assert f"{100 * plain['mR@100']:.2f}" in rows[0] and f"{100 * balanced['mR@100']:.2f}" in rows[1]
    assert "MOTIFS + SCR" in (tmp_path / "my demo/report.html").read_text(encoding="utf-8")


def test_the_help_groups_every_command_by_job():
    printed = launch("-m", "maskrcnn_benchmark", "--help").stdout
    assert "\n\nPrepare data:\n  convert " in printed
    modules = {path.stem.replace("_", "-") for path in (REPOSITORY / "maskrcnn_benchmark/cli").glob("[a-z]*.py")}
    assert sorted(re.findall(r"^  (\w\S*) ", printed, re.M)) == sorted(modules - {"main", "arguments"})


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example_and_does_not_load_torch(command):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "maskrcnn_benchmark", command, "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert f"example:\n  sgg {command}" in result.stdout and "torch" not in result.stderr
