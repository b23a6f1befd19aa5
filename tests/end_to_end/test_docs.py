"""The docs' examples run, their links lead somewhere, and the references are complete."""

import dataclasses
import json
import re
import shutil

import pytest
import yaml
from doc_pages import blocks, run_page
from helpers import REPOSITORY, launch, metrics, read, run_sweeps_in_this_process, sgg, write
from PIL import Image

import maskrcnn_benchmark
from maskrcnn_benchmark import extend
from maskrcnn_benchmark.data.shapes import draw_shapes
from maskrcnn_benchmark.structures.objects import Objects, Pairs

DOCS = REPOSITORY / "docs"
PAGES = [
    REPOSITORY / "README.md",
    REPOSITORY / "CONTRIBUTING.md",
    REPOSITORY / "CHANGELOG.md",
    *sorted(DOCS.rglob("*.md")),
]
WITH_EXAMPLES = [page for page in PAGES if any(language in ("bash", "python") for language, _ in blocks(page))]
pytestmark = pytest.mark.xdist_group("docs")


def shorten(configs, hub):
    """Fewer steps, and for the tutorial's config no download and no cache."""
    for path in (
        *(configs / f"demo/{name}.yaml" for name in ("relations", "detector", "egtr")),
        configs / "photos.yaml",
    ):
        config = yaml.safe_load(path.read_text())
        config["SOLVER"] |= {"MAX_ITER": 3, "IMS_PER_BATCH": 4}
        if path.name == "photos.yaml":
            config["TEXT_ENCODER"] = str(hub / "text")
            config["MODEL"] |= {"HUB_DETECTOR": {"NAME": str(hub / "owlvit")}, "FEATURE_CACHE": {"LIMIT_GB": 0}}
        path.write_text(yaml.safe_dump(config))


def lay_out_own_data(folder):
    """The photographs and annotations that the reader brings: the tutorial's example and some drawings."""
    shapes = folder / "checkpoints/demo/shapes"
    drawn = read(shapes / "train.json")
    [content] = [json.loads(code) for language, code in blocks(DOCS / "tutorial.md") if language == "json"]
    content["object_classes"] += drawn["object_classes"]
    content["predicate_classes"] += drawn["predicate_classes"]
    coco = {"categories": [{"id": 1, "name": "shape"}], "images": [], "annotations": []}
    (folder / "photos").mkdir()
    Image.new("RGB", (640, 480), "green").save(folder / "photos/17.jpg")
    for image in drawn["images"][:12]:
        name = f"{image['id']}.jpg"
        Image.open(shapes / image["file"]).save(folder / "photos" / name)
        labels = [drawn["object_classes"][label - 1] for label in image["labels"]]
        relations = [[*ends, drawn["predicate_classes"][predicate - 1]] for *ends, predicate in image["relations"]]
        content["images"].append(image | {"file": f"photos/{name}", "labels": labels, "relations": relations})
        coco["images"].append({"id": image["id"], "file_name": name})
        coco["annotations"].append({"image_id": image["id"], "category_id": 1, "bbox": [*image["boxes"][0][:2], 9, 9]})
    write(folder / "annotations.json", content)
    write(folder / "all.json", coco)


@pytest.fixture(scope="module")
def after_the_demo(hub, tmp_path_factory):
    """A reader's folder, with a short version of what `sgg demo` leaves. Its configs/ goes before the shipped one."""
    folder = tmp_path_factory.mktemp("reader")
    shorten(shutil.copytree(REPOSITORY / "configs", folder / "configs"), hub)
    draw_shapes(folder / "checkpoints/demo/shapes", {"train": 24, "val": 4, "test": 6})
    lay_out_own_data(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for loss in ("cross_entropy", "scr"):
            settings = ["RH.LOSS.NAME", loss, "SOLVER.MAX_ITER", 30, "OUTPUT_DIR", f"checkpoints/demo/{loss}"]
            sgg("train", "--config-file", "configs/demo/relations.yaml", *settings)
    return folder


@pytest.fixture
def reader(after_the_demo, tmp_path, monkeypatch):
    folder = shutil.copytree(after_the_demo, tmp_path / "reader")
    monkeypatch.chdir(folder)
    run_sweeps_in_this_process(monkeypatch)
    return folder


@pytest.mark.parametrize(
    "page",
    [
        page
        for page in WITH_EXAMPLES
        if page.name not in ("tutorial.md", "extending.md", "notebook.md", "CONTRIBUTING.md")
    ],
    ids=lambda page: page.name,
)
def test_the_examples_of_a_page_run(page, reader):
    run_page(page)


def test_the_tutorial(reader, capsys):
    run_page(DOCS / "tutorial.md")
    assert re.match(r"\[\('[a-z ]+', '[a-z ]+', '[a-z ]+', 0\.\d+", capsys.readouterr().out)
    assert [len(read(f"data/{part}.json")["images"]) for part in ("train", "val", "test")] == [9, 1, 3]
    assert "Light + SCR" in (reader / "report/tables.tex").read_text() and list(reader.glob("graphs/pictures/*"))


def test_the_plugins(reader):
    """They run in another process, to keep this one's registries clean."""
    launch(REPOSITORY / "tests/support/doc_pages.py", DOCS / "extending.md", cwd=reader)
    assert len((reader / "my_perception.py").read_text().splitlines()) < 60
    truth = read(reader / "checkpoints/demo/shapes/test.json")["images"][0]
    found = read(reader / "blob_graphs/predictions.json")["test_0000.png"]
    assert sorted(found["bbox"]) == sorted(truth["boxes"])
    assert read(reader / "checkpoints/my_perception/inference/test/metrics.json")["task"] == "sgdet"
    assert metrics(reader / "checkpoints/my_method")["R@100"] > 0


def test_the_notebook(reader):
    """Its cells share their names, and register a part, so they too get a process of their own."""
    cells = [code for language, code in blocks(DOCS / "notebook.md") if language == "python"]
    printed = launch("-c", "\n".join(cells).replace("train(50)", "train(1)"), cwd=reader).stdout
    assert "{'predicates': " in printed and (reader / "val_outputs.h5").is_file()


def reference_in(docs):
    return {page.name: page.read_text(encoding="utf-8") for page in (docs / "reference").iterdir()}


def test_the_reference_is_current_and_describes_every_option(tmp_path, monkeypatch):
    """The script fails at whatever has no description."""
    monkeypatch.chdir(tmp_path)
    run_page(REPOSITORY / "CONTRIBUTING.md")
    assert reference_in(tmp_path / "docs") == reference_in(DOCS), "run scripts/write_reference.py docs/reference"


def test_the_api_reference_has_every_public_name_and_field():
    text = reference_in(DOCS)["api.md"] + reference_in(DOCS)["plug-in-api.md"]
    mentioned = set(re.findall(r"\w+", " ".join(re.findall(r"`.*?`|^### .*", text, re.M))))
    public = {name: getattr(module, name) for module in (maskrcnn_benchmark, extend) for name in module.__all__}
    containers = [value for value in (*public.values(), Objects, Pairs) if dataclasses.is_dataclass(value)]
    fields = {field.name for container in containers for field in dataclasses.fields(container) if field.init}
    assert (public.keys() | fields) - mentioned == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_source_paths(page):
    text = page.read_text(encoding="utf-8")
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
    folders = "modeling|debias|assembly|engine|structures|data|drawing|evaluation|workflows|runs|inference"
    for path in re.findall(rf"`((?:{folders})/(?:[\w/]*\.py|[\w/]*/)?)`", text):
        assert (REPOSITORY / "maskrcnn_benchmark" / path).exists()
