"""The tutorial's commands run, and the docs' links lead somewhere."""

import json
import re
import shlex

import pytest
from helpers import REPOSITORY, read, sgg, write
from PIL import Image

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]
# No download and no cache, on small images.
QUICK = """
INPUT: {MIN_SIZE_TRAIN: [64], MIN_SIZE_TEST: 64}
MODEL: {WEIGHT: "", FEATURE_CACHE: {LIMIT_GB: 0}}
SOLVER: {MAX_ITER: 3, IMS_PER_BATCH: 4}
"""


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (REPOSITORY / page).read_text(encoding="utf-8"), re.S)


def test_the_tutorial(shapes, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    drawn, content = read(shapes / "shapes/train.json"), json.loads(*blocks("docs/tutorial.md", "json"))
    content["object_classes"] += drawn["object_classes"][2:]
    content["predicate_classes"] += drawn["predicate_classes"][1:]
    (tmp_path / "photos").mkdir()
    Image.new("RGB", (640, 480), "green").save("photos/17.jpg")
    for image in drawn["images"][:12]:
        content["images"].append(image | {"file": f"photos/{image['id']}.jpg"})
        Image.open(shapes / "shapes" / image["file"]).save(content["images"][-1]["file"])
    write(tmp_path / "annotations.json", content)
    (tmp_path / "mine.yaml").write_text("".join(blocks("docs/tutorial.md", "yaml")) + QUICK)

    for line in "".join(blocks("docs/tutorial.md", "bash")).splitlines():
        sgg(*shlex.split(line)[1:])
    exec(*blocks("docs/tutorial.md", "python"), {})
    assert "('person', " in capsys.readouterr().out
    assert [len(read(f"data/{part}.json")["images"]) for part in ("train", "val", "test")] == [9, 1, 3]
    assert "MOTIFS + SCR" in (tmp_path / "report/tables.tex").read_text() and list(tmp_path.glob("graphs/pictures/*"))


def test_the_example_of_a_sweep(tmp_path):
    (tmp_path / "lambda.yaml").write_text(*blocks("docs/experiments.md", "yaml"))
    assert "[9/9] LAMBDA 0.08, seed 2" in sgg("sweep", tmp_path / "lambda.yaml", "--dry-run")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
