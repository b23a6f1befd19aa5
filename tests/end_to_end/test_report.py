"""Tables and the page."""

import csv
import io
import re
import shutil
from html.parser import HTMLParser
from pathlib import Path

import pytest
from helpers import NO_PIXELS, ODD_NAMES, TASKS, edited, read, refusal, sgg, tiny, words, write

pytestmark = pytest.mark.xdist_group("report")


@pytest.fixture(scope="module")
def runs(shapes, tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")

    def rename(content):
        content["object_classes"][:5] = content["predicate_classes"][:5] = ODD_NAMES
        for image in content["images"]:
            image["id"] = f"<b>{image['id']}"

    train, test = (
        edited(shapes / f"shapes/{part}.json", root / f"<b>&{part}.json", rename) for part in ("train", "test")
    )
    for name, overrides in {"plain": [], "scr": ["RH.LOSS.NAME", "scr"]}.items():
        sgg("train", *tiny(shapes, root / name, *NO_PIXELS, "DATASETS.TRAIN", train, "DATASETS.TEST", test, *overrides))
    return root


def variant(runs, target, result=None, figures=None, config=None):
    """A copy of the plain run's result, changed."""
    [source] = runs.glob("plain/inference/*")
    folder = shutil.copytree(source, target / "inference/test")
    content = read(folder / "metrics.json") | (result or {})
    for key, value in (config or {}).items():
        for record in content["record"].values():
            if words(key)[0] in record["settings"]:
                record["settings"][words(key)[0]] = value
    content["record"]["test"]["inputs"]["weights"]["name"] = Path(content["weights"]).name
    write(folder / "metrics.json", content | {"metrics": content["metrics"] | (figures or {})})


def cells(*paths, metric="R@100"):
    rows = csv.DictReader(io.StringIO(sgg("report", *paths, "--format", "csv", "--no-page")))
    return [row for row in rows if row["metric"] == metric]


def test_seeds_are_averaged_and_nothing_else_is(runs, tmp_path):
    for seed, recall in enumerate([0.5, 0.6, 0.7]):
        variant(runs, tmp_path / f"seed{seed}", figures={"R@100": recall}, config={"SEED": seed})
    variant(runs, tmp_path / "slower", figures={"R@100": 0.1}, config={"SEED": 5, "SOLVER.BASE_LR": 0.5})
    variant(runs, tmp_path / "best", {"weights": "model_best.pth"}, {"R@100": 0.2}, {"SEED": 6})
    found = {row["model"]: (row["mean"], row["standard_deviation"], row["seeds"]) for row in cells(tmp_path)}
    assert found == {
        "MOTIFS (SOLVER.BASE_LR 0.002, weights model_final.pth)": ("60.0", "10.0", "3"),
        "MOTIFS (SOLVER.BASE_LR 0.5, weights model_final.pth)": ("10.0", "", "1"),
        "MOTIFS (SOLVER.BASE_LR 0.002, weights model_best.pth)": ("20.0", "", "1"),
    }
    variant(runs, tmp_path / "repeat", config={"SEED": 0})
    assert [row["seeds"] for row in cells(tmp_path / "seed0", tmp_path / "repeat", tmp_path / "seed0")] == ["1", "1"]


@pytest.mark.parametrize(
    ("change", "metric"),
    [
        ({"task": "sgcls"}, "R@50"),
        ({"split_digest": "of other boxes"}, "R@50"),
        ({"predicate_counts": [1] * 8}, "R@50"),
        ({"protocol": "open_images"}, "R@50"),
        ({"zero_shot_source": "the list in other.json"}, "zR@50"),
    ],
)
def test_what_cannot_be_compared_never_shares_a_column(runs, tmp_path, change, metric):
    variant(runs, tmp_path / "a")
    variant(runs, tmp_path / "b", change, config={"RH.LOSS.NAME": "scr"})
    first, second = cells(tmp_path, metric=metric)
    assert (first["table"], first["task"]) != (second["table"], second["task"])


def test_published_figures_stand_beside_the_standard_benchmark_alone(runs, tmp_path):
    standard = {"split": "VG_stanford_filtered_with_attribute_test"}
    variant(runs, tmp_path / "a", standard, config={"RH.LOSS.NAME": "scr"})
    variant(
        runs,
        tmp_path / "b",
        standard | {"task": "sgdet"},
        config={"RH.LOSS.NAME": "scr", **dict.fromkeys(TASKS["sgdet"][::2], False)},
    )
    variant(runs, tmp_path / "c", {"split": "VG_stanford_filtered_with_attribute_val"})
    quoted = [
        (row["model"], row["task"], row["mean"]) for row in cells(tmp_path, metric="mR@100") if "paper" in row["model"]
    ]
    assert quoted == [("MOTIFS + SCR (paper)", "PredCls", "33.6"), ("MOTIFS + SCR (paper)", "SGDet", "15.9")]
    assert not [row for row in cells(tmp_path, metric="zR@100") if "paper" in row["model"]]  # other unseen triplets
    variant(runs, tmp_path / "d", standard | {"zero_shot_source": "the list in zeroshot_triplet.pytorch"})
    assert cells(tmp_path / "d", metric="zR@100")[1]["mean"] == "14.5"


def test_names_stay_text(runs, tmp_path):
    [file] = runs.glob("plain/inference/*/metrics.json")
    files = [shutil.copy(file, tmp_path / f"{name}.json") for name in ("<b>", "50%_a&b", "=1+1", "[a|b]")]
    printed = {kind: sgg("report", *files, "--format", kind, "--no-page") for kind in ("latex", "markdown")}
    assert [row["model"] for row in cells(*files)] == ["<b>", "50%_a&b", "'=1+1", "[a|b]"]
    for text in (r"\textless{}b\textgreater{} &", r"50\%\_a\&b &", r"{[}a\textbar{}b{]} &"):
        assert f"\n{text}" in printed["latex"]
    assert all(text in printed["markdown"] for text in (r"| \<b\>", r"| 50%\_a\&b", r"| \[a\|b\]"))


def test_the_page(runs, tmp_path):
    sgg("report", runs / "plain", runs / "scr", "--output", tmp_path)
    page, tags, links = (tmp_path / "report.html").read_text(), set(), []

    class Reader(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.add(tag)
            links.extend(value for name, value in attributes if name in ("src", "href"))

    Reader().feed(page)
    assert all(link.startswith(("data:image/", "#")) for link in links) and not tags & {"script", "link"}
    assert "&lt;b&gt;&amp;test.json" in page and "Image &lt;b&gt;" in page and "<b>&" not in page
    assert re.findall(r"<h2[^>]*>(.*)</h2>", page) == [
        *(
            "Tables",
            "Config differences",
            "Mean recall against recall",
            "Recall by predicate",
            "Predicate distribution",
        ),
        *("Confusions", "Training", "The loss by predicate", "Predicted against true graphs"),
    ]
    assert "MODEL.ROI_RELATION_HEAD.LOSS.NAME <b>scr</b>" in page and "SOLVER.BASE_LR" not in page
    assert {path.name for path in tmp_path.glob("[!.]*")} == {"report.html", "tables.md", "tables.tex", "tables.csv"}


def test_the_confusions_add_up_to_the_accuracy(runs):
    [folder] = runs.glob("scr/inference/*")
    result, confusion = read(folder / "metrics.json"), read(folder / "details.json")["confusion"]
    assert [sum(row) for row in confusion] == result["predicate_counts"]
    right = sum(row[n] for n, row in enumerate(confusion))
    assert right / sum(result["predicate_counts"]) == pytest.approx(result["metrics"]["A@100"])


def test_what_is_no_run_is_refused(runs, tmp_path):
    assert "holds no metrics.json" in refusal("report", tmp_path)
    assert "is not a metrics file" in refusal("report", write(tmp_path / "a.json", [1]))
