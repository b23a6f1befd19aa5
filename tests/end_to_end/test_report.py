"""Tables and the page."""

import csv
import io
import re
import shutil
from pathlib import Path

import pytest
from helpers import (
    NO_PIXELS,
    REPOSITORY,
    TASKS,
    edited,
    give_odd_names,
    launch,
    metrics,
    read,
    refusal,
    sgg,
    tiny,
    weights,
    words,
    write,
)

from maskrcnn_benchmark.cli.main import main
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.in_use import head_choices, method_name
from maskrcnn_benchmark.report.tables import paper
from maskrcnn_benchmark.report.tables.paper_runs import paper_config
from maskrcnn_benchmark.runs.record import ResultRecord
from maskrcnn_benchmark.runs.upgrade import upgrade

pytestmark = pytest.mark.xdist_group("report")


@pytest.fixture(scope="module")
def runs(shapes, tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")

    train, test = (
        edited(shapes / f"shapes/{part}.json", root / f"<b>&{part}.json", give_odd_names) for part in ("train", "test")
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
    content["method"] = method_name(ResultRecord.from_dict(content["record"]).settings)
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


def test_figures_of_chosen_images(runs, tmp_path):
    image_id = read(runs / "<b>&test.json")["images"][2]["id"]
    sgg("report", runs / "plain", "--images", image_id, "--top-k", 3, "--output", tmp_path)
    assert len(list(tmp_path.glob("figures/image_*"))) == 1
    assert "the best 3 relations of MOTIFS" in (tmp_path / "report.html").read_text()
    assert "no run's test set has the image 17" in refusal(
        "report", runs / "plain", "--images", 17, "--output", tmp_path
    )


def test_differences_too_many_for_a_name_are_cut_to_those_that_tell_the_rows_apart(runs, tmp_path):
    keys = "SOLVER.WEIGHT_DECAY SOLVER.WARMUP_ITERS SOLVER.IMS_PER_BATCH RH.CONTEXT_HIDDEN_DIM RH.EMBED_DIM".split()
    variant(runs, tmp_path / "a", config=dict.fromkeys(keys, 1000) | {"SOLVER.BASE_LR": 0.1})
    variant(runs, tmp_path / "b", config=dict.fromkeys(keys, 2000) | {"SOLVER.BASE_LR": 0.1})
    variant(runs, tmp_path / "c", config=dict.fromkeys(keys, 2000) | {"SOLVER.BASE_LR": 0.2})
    assert [row["model"] for row in cells(tmp_path)] == [
        "MOTIFS (CONTEXT_HIDDEN_DIM 1000, EMBED_DIM 1000, SOLVER.BASE_LR 0.1 and 3 more)",
        "MOTIFS (CONTEXT_HIDDEN_DIM 2000, EMBED_DIM 2000, SOLVER.BASE_LR 0.1 and 3 more)",
        "MOTIFS (CONTEXT_HIDDEN_DIM 2000, EMBED_DIM 2000, SOLVER.BASE_LR 0.2 and 3 more)",
    ]


@pytest.mark.parametrize(
    ("seeds", "note"),
    [
        ((1, 1), "These rows have one seed"),
        ((2, 1), "have one seed: MOTIFS + SCR."),
        ((2, 2), "variation between seeds"),
    ],
)
def test_the_intervals_say_which_rows_have_one_seed(runs, tmp_path, seeds, note):
    for loss, count in zip([{}, {"RH.LOSS.NAME": "scr"}], seeds, strict=True):
        for seed in range(count):
            variant(runs, tmp_path / f"{len(loss)}_{seed}", config=loss | {"SEED": seed})
    assert note in sgg("report", tmp_path, "--no-page")


def test_the_best_of_a_column_is_bold(runs, tmp_path):
    variant(runs, tmp_path / "a", {"predicate_rank": 0.5}, {"R@20": 0.3})
    variant(runs, tmp_path / "b", {"predicate_rank": 0.7}, {"R@20": 0.4}, {"RH.LOSS.NAME": "scr"})
    command = ["report", tmp_path, "--no-page", "--metrics", "R@20", "PRank", "--format"]
    assert re.findall(r"\*\*(.*?)\*\*", sgg(*command, "markdown")) == ["0.50", "40.0"]
    assert re.findall(r"textbf{(.*?)}", sgg(*command, "latex")) == ["0.50", "40.0"]


def test_parameters_and_time_are_columns(runs):
    [row] = cells(runs / "plain", metric="params (M)")
    # Batch norm's running statistics are no parameters.
    tensors = [tensor for tensor in weights(runs / "plain").values() if tensor.is_floating_point()]
    assert float(row["mean"]) == pytest.approx(sum(tensor.numel() for tensor in tensors) / 1e6, abs=3e-4)
    [row] = cells(runs / "plain", metric="ms/image")
    assert 0 < float(row["mean"]) < 5000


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


def as_of_release_0_4(run):
    """Take from a result what that release did not store."""
    [file] = run.glob("inference/*/metrics.json")
    result, details = read(file), read(file.with_name("details.json"))
    del result["method"], details["cost"]["parameters_with_frozen"]
    result.pop("validation_images", None)
    for record in result["record"].values():
        del record["inputs"]["source"], record["settings"]["MODEL.NAME"]
        record["version"] = 2
    write(file, result)
    write(file.with_name("details.json"), details)


def test_tables_and_comparisons_import_no_torch(runs, tmp_path):
    standard = {"split": "VG_stanford_filtered_with_attribute_test"}
    variant(runs, tmp_path / "standard", standard | {"method": "MOTIFS"})
    variant(runs, tmp_path / "old", standard, config={"RH.LOSS.NAME": "scr"})
    as_of_release_0_4(tmp_path / "old")
    [predictions] = runs.glob("scr/inference/*/predictions.h5")
    commands = [
        ["report", tmp_path / "standard", tmp_path / "old", "--no-page"],
        ["compare", tmp_path / "standard", tmp_path / "old", "--output", tmp_path / "gap.json"],
        ["compare", runs / "plain", predictions],
    ]
    script = (
        "import sys; from maskrcnn_benchmark.cli.main import main\n"
        f"assert not any(main(command) for command in {[words(*command) for command in commands]})\n"
        "assert not {'torch', 'matplotlib'} & sys.modules.keys()"
    )
    printed = launch("-c", script).stdout
    assert "MOTIFS (paper)" in printed and "MOTIFS + SCR (paper)" in printed and "B: MOTIFS + SCR, 1 seed" in printed


def test_a_kind_of_model_keeps_its_title_without_its_plugin(shapes, tmp_path):
    plugin = ["PLUGINS", REPOSITORY / "examples/my_model.py", "MODEL.NAME", "crops", "MAX_ITER", 1, "TO_VAL", False]
    (tmp_path / "crops.yaml").write_text("DATASETS: {TRAIN: [shapes/train.json], TEST: [shapes/test.json]}")
    settings = ["ROOT", shapes, "OUTPUT_DIR", tmp_path / "run", "DEVICE", "cpu", "NUM_WORKERS", 0, *plugin]
    launch(
        "-m", "maskrcnn_benchmark", "train", "--task", "predcls", "--config-file", tmp_path / "crops.yaml", *settings
    )
    assert [row["model"] for row in cells(tmp_path / "run")] == ["Crops"]


def test_the_papers_rows_are_known_by_the_methods_of_their_configs():
    rows = {row: figures for number in (1, 2, 3) for row, figures in paper.PublishedTable.read(number).rows.items()}
    expected = {}
    for row, figures in rows.items():
        values = paper_config(row, next(iter(figures)))
        choices = [f"{key.removeprefix(f'{schema.RELATION}.')} {value}" for key, value in head_choices(values).items()]
        expected[row] = [method_name(values), *choices]
    assert paper._published()["methods"] == expected


PARTS_OF_0_4 = """
    AGRCNNPredictor BGNNPredictor CausalAnalysisPredictor DRMPredictor DT2Predictor FrequencyPredictor GPSNetPredictor
    IMPPredictor KERNPredictor LightPredictor MSDNPredictor MotifPredictor NeighboursPredictor PrototypeEmbeddingNetwork
    REACTPlusPlusPredictor RelDNPredictor SGTransformerPredictor SHAPredictor SquatPredictor TransformerPredictor
    VCTreePredictor bilevel acbs bpl_sa drm ietrans nice class_balanced cogtree eicr focal gcl learned_confidence
    mean_teacher median_reweight pcpl ppdl react reweight scr dlfe image_mixture logit_adjustment mixture
""".split()


def test_a_result_without_a_title_gets_that_of_its_parts(runs):
    [file] = runs.glob("plain/inference/*/metrics.json")
    seams = (schema.HEAD, schema.LOSS, schema.SAMPLER, schema.STAGES, schema.SCORER)
    for key, name in [(seam.key, name) for seam in seams for name in PARTS_OF_0_4 if name in seam.registry]:
        result = read(file)
        del result["method"]
        result["record"]["test"]["settings"][key] = name
        if name == "CausalAnalysisPredictor":
            result["record"]["test"]["settings"][f"{schema.RELATION}.CAUSAL.EFFECT_TYPE"] = "TDE"
        assert upgrade(result, file)["method"] == method_name(ResultRecord.from_dict(result["record"]).settings)


MARKS = {
    "pair_shortlist": (5, "approximate", "a shortlist of 5 pairs"),
    "relation_nms": (True, "relation NMS", "With relation NMS"),
    "training_images": (3, "on training images", "trained on 3 of these images"),
    "validation_images": (7, "on validation images", "validated on 7 of these images"),
    "images_without_detections": (2, "detections missing", "2 of these images had no detections"),
    "random_backbone": (True, "random backbone", "the frozen backbone had no pretrained weights"),
}


@pytest.mark.parametrize("mark", MARKS)
def test_a_mark_is_in_every_format_and_in_a_comparison(runs, tmp_path, mark):
    value, label, caution = MARKS[mark]
    variant(runs, tmp_path / "marked", {mark: value})
    for kind in ("terminal", "markdown", "latex", "csv"):
        printed = sgg("report", runs / "scr", tmp_path, "--no-page", "--format", kind)
        assert f"MOTIFS ({label})" in printed and (caution in printed or kind == "csv")
    compared = sgg("compare", runs / "scr", tmp_path, "--output", tmp_path / "gap.json")
    assert f"B: MOTIFS ({label}), 1 seed" in compared and caution in compared
    assert read(tmp_path / "gap.json")["b"]["name"] == f"MOTIFS ({label})"
    for baseline in ("MOTIFS", f"MOTIFS ({label})", tmp_path):
        printed = sgg("report", runs / "scr", tmp_path, "--no-page", "--baseline", baseline)
        assert f"Difference from MOTIFS ({label})" in printed


@pytest.mark.parametrize(
    ("mark", "bold"), [("validation_images", "40.0"), ("training_images", "40.0"), ("random_backbone", "90.0")]
)
def test_a_row_on_images_that_shaped_its_model_is_never_the_best(runs, tmp_path, mark, bold):
    variant(runs, tmp_path / "a", figures={"R@20": 0.3})
    variant(runs, tmp_path / "b", figures={"R@20": 0.4}, config={"RH.LOSS.NAME": "scr"})
    variant(runs, tmp_path / "c", {mark: 1}, {"R@20": 0.9}, {"RH.LOSS.NAME": "focal"})
    printed = sgg("report", tmp_path, "--no-page", "--metrics", "R@20", "--format", "markdown")
    assert re.findall(r"\*\*(.*?)\*\*", printed) == [bold]


def test_an_earlier_releases_result_on_its_validation_set_is_marked(shapes, tmp_path):
    run = tiny(shapes, tmp_path, *NO_PIXELS, "TO_VAL", True, "VAL_PERIOD", 1, "DATASETS.VAL", "shapes/test.json")
    sgg("train", "--skip-test", *run)
    assert "validated on 7 of these images" in sgg("test", *run, "MODEL.WEIGHT", tmp_path / "model_best.pth")
    as_of_release_0_4(tmp_path)
    assert [row["model"] for row in cells(tmp_path)] == ["MOTIFS (on validation images)"]


def test_two_releases_give_seeds_of_one_row_but_not_one_count_of_parameters(runs, tmp_path):
    variant(runs, tmp_path / "new")
    variant(runs, tmp_path / "old", config={"SEED": 1})
    variant(runs, tmp_path / "only_old", config={"RH.LOSS.NAME": "scr"})
    for name in ("old", "only_old"):
        as_of_release_0_4(tmp_path / name)
    assert [(row["model"], row["seeds"]) for row in cells(tmp_path)] == [("MOTIFS", "2"), ("MOTIFS + SCR", "1")]
    assert [row["model"] for row in cells(tmp_path, metric="params (M)")] == ["MOTIFS"]
    assert [row["model"] for row in cells(tmp_path, metric="params with frozen (M)")] == ["MOTIFS", "MOTIFS + SCR"]
    assert "such as a fixed FREQ table" in sgg("report", tmp_path / "only_old", "--no-page", "--metrics", "parameters")


@pytest.mark.parametrize("order", [1, -1])
def test_the_same_predictions_have_the_same_head_body_and_tail(shapes, tmp_path, order):
    run, test, scored = tmp_path / "run", shapes / "shapes/test.json", tmp_path / "scored.json"

    def make_the_rarest_common(content):
        for image in content["images"]:
            image["relations"] = [[subject, object_, 9 - label] for subject, object_, label in image["relations"]]

    train = edited(shapes / "shapes/train.json", tmp_path / "train.json", make_the_rarest_common)
    sgg("train", *tiny(shapes, run, *NO_PIXELS, "DATASETS.TRAIN", train))
    predictions = run / "inference/test/predictions.h5"
    sgg("score", "--ground-truth", test, "--task", "predcls", "--predictions", predictions, "--output", scored)
    names = [f"{group}-mR@100" for group in ("head", "body", "tail")]
    assert [read(scored)["metrics"][name] for name in names] != [metrics(run)[name] for name in names]

    paths = [run, scored][::order]
    command = ["report", *paths, "--no-page", "--metrics", *names]
    table = list(csv.DictReader(io.StringIO(sgg(*command, "--format", "csv"))))
    sgg("compare", *paths, "--output", tmp_path / "gap.json")
    for name in names:
        assert [float(row["mean"]) for row in table if row["metric"] == name] == [
            round(100 * metrics(run)[name], 4)
        ] * 2
        gap = read(tmp_path / "gap.json")["metrics"][name]
        assert (gap["a"], gap["b"]) == pytest.approx((metrics(run)[name],) * 2)
    assert "the same for all rows, from frequency in training, as for MOTIFS" in sgg(*command)
