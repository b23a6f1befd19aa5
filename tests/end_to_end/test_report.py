"""Tables and the page."""

import csv
import io
import re
import shutil
from html.parser import HTMLParser
from pathlib import Path

import pytest
from helpers import NO_PIXELS, ODD_NAMES, TASKS, edited, read, refusal, sgg, tiny, words, write

from maskrcnn_benchmark.cli.main import main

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
        "Tables",
        "Config differences",
        "Mean recall against recall",
        "Recall by predicate",
        "Predicate distribution",
        "Confusions",
        "Training",
        "The loss by predicate",
        "Predicted against true graphs",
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


@pytest.mark.parametrize("text", ['{"loss": 0.5}', '{"step": 1}\n{"step": 2}\n'])
def test_a_foreign_metrics_file_is_skipped_only_where_it_was_searched_for(runs, tmp_path, capsys, text):
    run = tmp_path / "inference/runs/plain"
    variant(runs, run)
    command = ["report", str(run), "--format", "csv", "--no-page"]
    expected = sgg(*command)
    foreign = run / "wandb/metrics.json"
    foreign.parent.mkdir()
    foreign.write_text(text)
    assert main(command) == 0
    printed = capsys.readouterr()
    assert printed.out == expected and f"warning: skipped {foreign}" in printed.err

    assert str(foreign) in refusal("report", run, foreign, "--no-page")
    assert "holds no metrics.json" in refusal("report", foreign.parent, "--no-page")
    damaged = foreign.parent.rename(run / "inference/val")
    assert str(damaged / "metrics.json") in refusal(*command)


def test_a_copy_of_a_seed_counts_once(runs, tmp_path):
    for seed, recall in enumerate([0.5, 0.7]):
        variant(runs, tmp_path / f"seed_{seed}", figures={"R@100": recall}, config={"SEED": seed})
    shutil.copytree(tmp_path / "seed_0", tmp_path / "seed_0_backup")
    assert [(row["model"], row["mean"], row["seeds"]) for row in cells(tmp_path)] == [("MOTIFS", "60.0", "2")]
    note = "seed_0_backup/inference/test/metrics.json has the same record and metrics as"
    assert note in sgg("report", tmp_path, "--no-page")

    variant(runs, tmp_path / "seed_2", figures={"R@100": 0.5}, config={"SEED": 2})  # equal, and yet no copy
    assert [row["seeds"] for row in cells(tmp_path)] == ["3"]


@pytest.mark.parametrize(("first", "second", "has_note"), [(0.5, 0.5, True), (0.5, 0.5001, False), (1, 1, False)])
def test_rows_with_other_records_and_equal_metrics_get_a_note(runs, tmp_path, first, second, has_note):
    [file] = runs.glob("plain/inference/*/metrics.json")
    zeros = dict.fromkeys(read(file)["metrics"], 0)
    variant(runs, tmp_path / "a", figures=zeros | {"R@100": first})
    variant(runs, tmp_path / "b", figures=zeros | {"R@100": second}, config={"RH.LOSS.NAME": "scr"})
    note = "MOTIFS; MOTIFS + SCR. What tells these rows apart had no effect on the result."
    assert (note in sgg("report", tmp_path, "--no-page")) == has_note


@pytest.mark.parametrize("predictions", ["run/inference/train/predictions.h5", "graphs/predictions.json"])
def test_scored_predictions_keep_the_marks_of_their_run(shapes, tmp_path, predictions):
    train = shapes / "shapes/train.json"
    marked = ["TEST.RELATION.PAIR_SHORTLIST", 5, "TEST.RELATION.RELATION_NMS", True]
    run = tiny(shapes, tmp_path / "run", *NO_PIXELS, *marked)
    sgg("train", "--skip-test", *run)
    sgg("test", *run, "DATASETS.TO_TEST", "train")
    sgg("predict", "--weights", tmp_path / "run", "--input", train, "--output", tmp_path / "graphs", "--no-pictures")

    command = ["score", "--predictions", tmp_path / predictions, "--task", "predcls", "--ground-truth"]
    printed = sgg(*command, train, "--output", tmp_path / "again.json")
    assert "trained on 24 of these images" in printed and "a shortlist of 5 pairs" in printed
    [row] = cells(tmp_path / "again.json", metric="R@20")
    assert row["model"] == "again (approximate, relation NMS, on training images)"

    subset = edited(train, tmp_path / "subset.json", lambda content: content["images"].pop())
    assert "trained on 23 of these images" in sgg(*command, subset)


def test_scored_predictions_of_a_plain_run_have_no_marks(shapes, tmp_path):
    test = shapes / "shapes/test.json"
    sgg("train", *tiny(shapes, tmp_path, *NO_PIXELS))
    sgg("predict", "--weights", tmp_path, "--input", test, "--output", tmp_path / "graphs", "--no-pictures")
    command = ["score", "--ground-truth", test, "--task", "predcls", "--output", tmp_path / "again.json"]
    for predictions in ("inference/test/predictions.h5", "graphs/predictions.json"):
        sgg(*command, "--predictions", tmp_path / predictions)
        assert [row["model"] for row in cells(tmp_path / "again.json")] == ["again"]
