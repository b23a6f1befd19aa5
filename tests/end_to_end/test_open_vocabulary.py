"""DATASETS.NOVEL: nothing withheld shapes the model, and a test scores all names."""

import json

import pytest
import torch
from helpers import (
    DETECTIONS,
    NO_PIXELS,
    PLATEAU,
    REFERENCE,
    REPOSITORY,
    TASKS,
    edited,
    identical,
    logged,
    metrics,
    photos,
    read,
    refusal,
    rows,
    run_sweeps_in_this_process,
    sgg,
    tiny,
    weights,
    write,
)
from test_checkpoints import in_upstream_names

from maskrcnn_benchmark import Experiment
from maskrcnn_benchmark.config import plugins

LISTS = {"novel_objects": ["disc", "arch"], "novel_predicates": ["beside", "touches"]}
BASES = {"novel_to_base": {"disc": ["square", "triangle"]}}


@pytest.fixture
def novel(tmp_path):
    return ["DATASETS.NOVEL", write(tmp_path / "novel.json", LISTS | BASES)]


def with_names(hub):
    return [*NO_PIXELS, "RH.PREDICTOR", "LightPredictor", "TEXT_ENCODER", hub / "text"]


def result_of(output):
    return read(output / "inference/test/metrics.json")


def with_other_novel_names(content):
    """Other names, one name fewer in use, and every novel relation the other way round."""
    content["object_classes"] = [{"disc": "cup"}.get(name, name) for name in content["object_classes"]]
    content["predicate_classes"] = [{"beside": "near"}.get(name, name) for name in content["predicate_classes"]]
    near, touches = (content["predicate_classes"].index(name) + 1 for name in ("near", "touches"))
    for image in content["images"]:
        image["relations"] = [[o, s, near] if p in (near, touches) else [s, o, p] for s, o, p in image["relations"]]


@pytest.mark.parametrize("method", ["names", "open detector", "stages"])
def test_what_is_withheld_has_no_effect_on_training_or_validation(method, novel, shapes, hub, tmp_path):
    other_lists = {"novel_objects": ["cup", "arch"], "novel_predicates": ["near", "touches"]}
    other = [
        "DATASETS.NOVEL",
        write(tmp_path / "other.json", other_lists | {"novel_to_base": {"cup": ["square", "triangle"]}}),
    ]
    for key, name in (("TRAIN", "train.json"), ("VAL", "val.json")):
        other += [f"DATASETS.{key}", edited(shapes / "shapes" / name, tmp_path / name, with_other_novel_names)]
    for output, data in ((tmp_path / "a", novel), (tmp_path / "b", other)):
        arguments = {
            "names": tiny(shapes, output, *with_names(hub)),
            "open detector": photos(shapes, hub, output, "MODEL.HUB_DETECTOR.TRAIN", "top"),
            "stages": tiny(shapes, output, *NO_PIXELS, "RH.STAGES.NAME", "ietrans", "RH.LOSS.NAME", "reweight"),
        }
        sgg("train", "--skip-test", *arguments[method], *data, *PLATEAU, "SOLVER.MAX_ITER", 4)
    identical(tmp_path / "a", tmp_path / "b")
    assert logged(tmp_path / "a", "val/R@100") == logged(tmp_path / "b", "val/R@100")
    saved = torch.load(tmp_path / "a/model_final.pth", weights_only=True)["vocabulary"]
    assert saved["objects"] == ("square", "triangle", "hourglass") and len(saved["predicates"]) == 6


def test_a_resumed_run_keeps_its_draws_and_its_lists(novel, shapes, tmp_path):
    whole, halves = (tiny(shapes, tmp_path / name, *NO_PIXELS, *novel) for name in ("whole", "halves"))
    sgg("train", "--skip-test", *whole, "SOLVER.MAX_ITER", 4)
    sgg("train", "--skip-test", *halves, "SOLVER.MAX_ITER", 2)
    sgg("train", "--skip-test", *halves, "SOLVER.MAX_ITER", 4)
    identical(tmp_path / "whole", tmp_path / "halves")
    write(novel[1], LISTS)
    assert "novel names of DATASETS.TRAIN" in refusal("train", "--resume-anyway", *halves, "SOLVER.MAX_ITER", 6)


@pytest.mark.parametrize("task", TASKS)
def test_a_head_without_names_misses_all_that_is_novel(task, novel, shapes, tmp_path):
    given = [*TASKS[task], *DETECTIONS * (task == "sgdet")]
    printed = sgg("train", *tiny(shapes, tmp_path, *NO_PIXELS, *given, *novel))
    result = result_of(tmp_path)
    assert [result["metrics"][f"novel_{name}@100"] for name in ("object_R", "relation_R", "mR")] == [0, 0, 0]
    assert result["lacking"] == ["disc", "arch", "beside", "touches"] and "novel_names_seen" not in result
    assert "It lacks: disc, arch, beside, touches" in printed
    truth = read(shapes / "shapes/test.json")
    assert (result["images"], result["predicates"]) == (len(truth["images"]), truth["predicate_classes"])
    assert sum(result["predicate_counts"]) == sum(len(image["relations"]) for image in truth["images"])

    files = ["--ground-truth", shapes / "shapes/test.json", "--predictions", tmp_path / "inference/test/predictions.h5"]
    sgg("score", *files, "--task", task, "--output", tmp_path / "scores.json")
    scored = read(tmp_path / "scores.json")["metrics"]
    assert (scored["R@100"], scored["ng-R@100"]) == (result["metrics"]["R@100"], result["metrics"]["ng-R@100"])


def test_training_gets_only_the_detections_of_its_images_and_classes(novel, shapes, tmp_path):
    values = {"DATASETS.ROOT": shapes, "DATASETS.NOVEL": novel[1], NO_PIXELS[0]: "none", DETECTIONS[0]: DETECTIONS[1]}
    values |= {"USE_GT_BOX": False, "USE_GT_OBJECT_LABEL": False, "DETECTIONS_PER_IMG": 50}
    experiment, truth = Experiment(REPOSITORY / "tests/support/tiny.yaml", values), read(shapes / "shapes/train.json")
    annotated = {str(each["id"]): [truth["object_classes"][n - 1] for n in each["labels"]] for each in truth["images"]}
    samples = [sample for batch in experiment.loader() for sample in batch.samples]
    assert 0 < len({sample.image_id for sample in samples}) < len(annotated)
    for sample in samples:
        detected = [experiment.stats.vocabulary.objects[label - 1] for label in sample.detections.labels]
        assert detected == [name for name in annotated[sample.image_id] if name not in LISTS["novel_objects"]]


def test_a_head_with_names_predicts_all_of_them(novel, shapes, hub, tmp_path):
    sgg("train", *tiny(shapes, tmp_path / "run", *with_names(hub), *novel))
    result = result_of(tmp_path / "run")
    assert "lacking" not in result and result["per_predicate"]["ng-R@100"][result["predicates"].index("beside")] > 0
    recalls = dict(zip(result["predicates"], result["per_predicate"]["R@50"], strict=True))
    assert result["metrics"]["novel_mR@50"] == pytest.approx((recalls["beside"] + recalls["touches"]) / 2)

    saved = ["--config-file", tmp_path / "run/config.yml"]
    sgg("test", *saved, "DATASETS.TO_TEST", "val")
    truth, on_validation = read(shapes / "shapes/val.json"), read(tmp_path / "run/inference/val/metrics.json")
    assert sum(on_validation["predicate_counts"]) == sum(len(image["relations"]) for image in truth["images"])
    sgg("curve", *saved, "--points", 2)
    validation, test = read(tmp_path / "run/curves/mixture.json")["traces"]
    assert "beside" not in validation["predicates"] and "novel_mR@50" in test["metrics"]

    novel[1].unlink()  # predicting does without the lists
    sgg("predict", "--weights", tmp_path / "run", "--input", shapes / "shapes/val.json", "--output", tmp_path / "out")
    assert "beside" in read(tmp_path / "out/classes.json")["predicate_classes"]


def test_a_model_whose_ancestor_saw_a_novel_name_is_marked(novel, shapes, tmp_path):
    def run(name, *more):
        sgg("train", *tiny(shapes, tmp_path / name, *NO_PIXELS, *more))
        return result_of(tmp_path / name).get("novel_names_seen")

    assert run("all") is None and run("base", *novel) is None
    assert run("after_base", *novel, "MODEL.WEIGHT", tmp_path / "base") is None
    assert run("child", *novel, "MODEL.WEIGHT", tmp_path / "all") == 4
    assert run("grandchild", *novel, "MODEL.WEIGHT", tmp_path / "child") == 4
    assert run("staged", *novel, "RH.STAGES.NAME", "nice", "RH.STAGES.FIRST_MODEL", tmp_path / "child") == 4

    sgg("export", "--weights", tmp_path / "grandchild", "--output", tmp_path / "exported")
    for model in ("all", "exported"):
        arguments = tiny(shapes, tmp_path / f"test_{model}", *NO_PIXELS, *novel, "MODEL.WEIGHT", tmp_path / model)
        assert "was trained with 4 of the novel names" in sgg("test", *arguments)
    marked = [name for name in rows(tmp_path / "base", tmp_path / "test_all") if "saw novel names" in name]
    assert len(marked) == 1

    first_model = ["RH.STAGES.NAME", "nice", "RH.STAGES.FIRST_MODEL", tmp_path / "all"]
    assert "has other classes" in refusal("train", *tiny(shapes, tmp_path / "no", *NO_PIXELS, *novel, *first_model))


def test_a_detector_has_seen_its_classes_and_no_predicate(novel, shapes, tmp_path):
    for name, lists in (("all", []), ("base", novel)):
        sgg("train", *tiny(shapes, tmp_path / name, "MODEL.RELATION_ON", False, *lists))
        start = ["MODEL.PRETRAINED_DETECTOR_CKPT", tmp_path / name]
        sgg("train", *tiny(shapes, tmp_path / f"on_{name}", *TASKS["sgdet"], *start, *novel))
    assert [len(weights(tmp_path / name)["detector.box_head.classifier.bias"]) for name in ("all", "base")] == [6, 4]
    assert [result_of(tmp_path / name).get("novel_names_seen") for name in ("on_all", "on_base")] == [2, None]


def test_another_frameworks_weights_are_judged_by_their_size(novel, shapes, tmp_path):
    for name, lists, seen in (("all", [], 2), ("base", novel, None)):
        sgg("train", "--skip-test", *tiny(shapes, tmp_path / name, "MODEL.RELATION_ON", False, *lists))
        torch.save({"model": in_upstream_names(weights(tmp_path / name))}, tmp_path / f"{name}.pth")
        start = ["MODEL.PRETRAINED_DETECTOR_CKPT", tmp_path / f"{name}.pth"]
        sgg("train", *tiny(shapes, tmp_path / f"on_{name}", *start, *novel))
        assert result_of(tmp_path / f"on_{name}").get("novel_names_seen") == seen
    classifier = "detector.box_head.classifier.weight"
    assert torch.equal(weights(tmp_path / "base")[classifier], weights(tmp_path / "on_base")[classifier])


def test_any_kind_of_model(novel, shapes, tmp_path):
    plugin = tmp_path / "my_model.py"
    plugin.write_text((REPOSITORY / "examples/my_model.py").read_text())
    try:
        plugin_model = ["--config-file", REPOSITORY / "examples/my_model.yaml", "PLUGINS", plugin, "SOLVER.MAX_ITER", 2]
        sgg("train", *plugin_model, "DATASETS.ROOT", shapes, "OUTPUT_DIR", tmp_path, *novel)
    finally:
        plugin.unlink()
        plugins.forget_edited_plugins()
    assert metrics(tmp_path)["novel_relation_R@100"] == 0 and result_of(tmp_path)["names_lacking"] == 4


def test_a_one_stage_model(novel, shapes, tmp_path):
    short = ["SOLVER.MAX_ITER", 2, "SOLVER.IMS_PER_BATCH", 2, "DATASETS.ROOT", shapes, "OUTPUT_DIR", tmp_path]
    sgg("train", "--config-file", "configs/demo/egtr.yaml", *short, *novel)
    assert metrics(tmp_path)["novel_object_R@100"] == 0 and result_of(tmp_path)["names_lacking"] == 4


def test_sweeps_reports_and_comparisons(novel, shapes, hub, tmp_path, monkeypatch):
    commands = run_sweeps_in_this_process(monkeypatch)
    sweep = {
        "CONFIG": str(REPOSITORY / "tests/support/tiny.yaml"),
        "SEEDS": [0, 1],
        "SET": {"DATASETS.ROOT": str(shapes), NO_PIXELS[0]: "none", novel[0]: str(novel[1])},
        "ROWS": {"closed": {}, "open": {"PREDICTOR": "LightPredictor", "TEXT_ENCODER": str(hub / "text")}},
    }
    command = ["sweep", write(tmp_path / "sweep.yaml", sweep), "OUTPUT_DIR", tmp_path / "out"]
    assert "The novel names are those of novel.json (classes: 2, predicates: 2)" in sgg(*command)
    assert "novel_relation_R@100" in sgg(*command)
    assert commands == ["train"] * 4

    table = sgg("report", tmp_path / "out", "--format", "csv", "--no-page")
    assert "closed (lacks names)" in table and "novel_mR@20" in table
    sgg("compare", tmp_path / "out/closed", tmp_path / "out/open", "--output", tmp_path / "gaps.json")
    gaps = read(tmp_path / "gaps.json")["metrics"]
    for name in ("novel_object_R@100", "novel_relation_R@100", "novel_mR@100"):
        mean = sum(metrics(tmp_path / f"out/open/seed_{seed}")[name] for seed in (0, 1)) / 2
        assert gaps[name]["low"] <= gaps[name]["difference"] == pytest.approx(mean) and mean <= gaps[name]["high"]

    sgg("train", *tiny(shapes, tmp_path / "all", *NO_PIXELS))
    assert "the novel names are none and novel.json" in refusal("compare", tmp_path / "all", tmp_path / "out/open")
    write(novel[1], {"novel_predicates": ["above"]})
    assert "out of date" in sgg("sweep", "--dry-run", *command[1:])


def test_a_result_without_the_key_is_out_of_date_once_it_is_set(novel, shapes, tmp_path, monkeypatch):
    """Unset, it is in no record, so the records of earlier releases stay as they are."""
    commands = run_sweeps_in_this_process(monkeypatch)
    rows = {"all": {}, "tested": {"FROM": "all"}}
    sweep = {"CONFIG": str(REPOSITORY / "tests/support/tiny.yaml"), "ROWS": rows}
    more = ["OUTPUT_DIR", tmp_path / "out", "DATASETS.ROOT", shapes, *NO_PIXELS]
    sgg("sweep", write(tmp_path / "sweep.yaml", sweep), *more)
    assert not any(key in json.dumps(result_of(tmp_path / "out/tested/seed_0")) for key in ("NOVEL", "ACROSS"))
    rows["tested"][novel[0]] = str(novel[1])
    assert "tested (saw novel names)" in sgg("sweep", write(tmp_path / "sweep.yaml", sweep), *more)
    assert commands == ["train", "test", "test"]


def test_ovsgtrs_protocol_mirrors_vg150_and_reads_a_numbered_zero_shot_list(tmp_path):
    folder = REFERENCE / "open_vocabulary"
    truth = read(folder / "ground_truth.json")
    validation, test = (
        write(tmp_path / f"{name}.json", truth | {"images": truth["images"][n::2]})
        for n, name in enumerate(("val", "test"))
    )
    image = truth["images"][1]
    subject, object_, predicate = image["relations"][0]
    listed = write(
        tmp_path / "unseen.json", [[image["labels"][subject], image["labels"][object_], predicate], [150, 150, 50]]
    )
    data = ["DATASETS.TRAIN", folder / "train.json", "DATASETS.VAL", validation, "DATASETS.TEST", test]
    more = ["DATASETS.NOVEL", "ovdr", "TEST.ZERO_SHOT_TRIPLETS", listed, "SOLVER.TO_VAL", True]
    printed = sgg("train", *tiny(tmp_path, tmp_path / "run", *NO_PIXELS, *data, *more))
    assert "near-duplicate true boxes are merged" in printed and "not mirrored" not in printed
    assert result_of(tmp_path / "run")["images_scored_zero_shot"] == 1


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("ovx", "the novel names are ovd, ovr, ovdr or a file: ovx: no such file"),
        ("ovr", "has no predicate 'attached to'"),
        ({"novel_objects": ["disk"]}, "Did you mean disc?"),
        ({"novel_objects": ["disc"], "novel_to_base": {"disc": ["shape"]}}, "has no class 'shape'"),
        ({"novel_objects": ["square", "disc", "triangle", "hourglass", "arch"]}, "has nothing left"),
    ],
)
def test_lists_that_do_not_fit_the_data_are_refused(value, message, shapes, tmp_path):
    value = value if isinstance(value, str) else write(tmp_path / "novel.json", value)
    assert message in refusal("train", *tiny(shapes, tmp_path / "run", *NO_PIXELS, "DATASETS.NOVEL", value))
