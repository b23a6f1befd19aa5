"""The folder examples/: each file is listed and run, and the docs show it as it is."""

import re
import shutil
from pathlib import Path

import h5py
import nbformat
import pytest
from doc_pages import PAGES, blocks, commands_in, run_page
from helpers import metrics, read
from plugin_examples import EXAMPLES
from readers_folder import change_config

pytest_plugins = ["readers_folder"]

FILES = sorted(path.name for path in EXAMPLES.iterdir() if path.is_file() and path.name != "README.md")
BLOCKS = [block for page in PAGES for block in blocks(page)]


def without_top_comment(code):
    """In the docs it gives the file's name, and in the file it says how to run it."""
    return re.sub(r"\A(#.*\n)+", "", code)


def command_at_the_top(name):
    top = re.sub(r"(?m)^# *", "", (EXAMPLES / name).read_text())
    return commands_in(re.search(r"(?m)^(sgg|python) (.*\\\n)*.*", top)[0])[0]


def test_the_readme_lists_every_file():
    linked = re.findall(r"\]\(([^/)]*)\)", (EXAMPLES / "README.md").read_text())
    assert sorted(linked) == FILES


@pytest.mark.parametrize("name", [name for name in FILES if name != "notebook.ipynb"])
def test_a_file_says_how_to_run_it_and_the_docs_tests_do_so(name):
    command = command_at_the_top(name)
    scripts = [block.code for block in BLOCKS if block.is_run and block.language == "bash"]
    assert command in [commands for script in scripts for commands in commands_in(script.replace(" &\n", "\n"))]
    named = [Path(word).name for word in command]
    configs = [(EXAMPLES / word).read_text() for word in named if word in FILES and word.endswith(".yaml")]
    assert name in named or any(name in without_top_comment(config) for config in configs)


def test_the_docs_show_the_files_as_they_are():
    shown = [block for block in BLOCKS if block.file_name in FILES]
    assert {"my_head.py", "my_loss.py"} <= {block.file_name for block in shown}
    for block in shown:
        assert without_top_comment(block.code) == without_top_comment((EXAMPLES / block.file_name).read_text())


def test_the_plugins(after_the_demo):
    shutil.copytree(EXAMPLES, after_the_demo, dirs_exist_ok=True)
    run_page("extending.md")
    runs = Path("checkpoints")
    assert len(Path("my_perception.py").read_text().splitlines()) < 60
    truth = read(runs / "demo/shapes/test.json")["images"][0]
    found = read("blob_graphs/predictions.json")["test_0000.png"]
    assert sorted(found["bbox"]) == sorted(truth["boxes"])
    assert read(runs / "my_perception/inference/test/metrics.json")["task"] == "sgdet"
    assert read(runs / "my_model/inference/test/metrics.json")["task"] == "sgcls"
    assert all(metrics(runs / name)["R@100"] > 0 for name in ("my_method", "self_training", "cosine"))


def test_the_notebook(after_the_demo):
    notebook = nbformat.read(EXAMPLES / "notebook.ipynb", as_version=4)
    nbformat.validate(notebook)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs or cell.execution_count for cell in cells)
    assert [f"{cell.source}\n" for cell in cells] == [block.code for block in blocks("notebook.md") if block.is_run]

    change_config(Path("configs/demo/relations.yaml"), "SOLVER.MAX_ITER", 51)
    printed = run_page("notebook.md")
    overfitted_recall, accuracy = map(float, printed.splitlines()[-2:])
    assert "{'predicates': " in printed and overfitted_recall > 0.8 and accuracy > 0.3
    with h5py.File("val_outputs.h5") as file:
        assert len(file["image_ids"]) == 4
