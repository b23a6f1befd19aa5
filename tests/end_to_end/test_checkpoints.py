"""Which weights load, from whose files, and what is refused."""

import logging
import os
import shutil

import pytest
import torch
from helpers import NO_PIXELS, TASKS, TINY, edited, metrics, read, refusal, sgg, tiny, weights, write

from maskrcnn_benchmark.compat.head_tensor_names import head_renames
from maskrcnn_benchmark.compat.tensor_names import _SHARED
from maskrcnn_benchmark.evaluation.formats.h5_predictions import StoredPredictions

SGCLS = TASKS["sgcls"]


@pytest.fixture(scope="module")
def trained(shapes, tmp_path_factory):
    detector, output = tmp_path_factory.mktemp("detector"), tmp_path_factory.mktemp("trained")
    sgg("train", "--skip-test", *tiny(shapes, detector, "MODEL.RELATION_ON", False))
    steps = ["SOLVER.MAX_ITER", 20, "SOLVER.CHECKPOINT_PERIOD", 10]
    sgg("train", *tiny(shapes, output, *SGCLS, *steps, "MODEL.PRETRAINED_DETECTOR_CKPT", detector))
    return output


def in_upstream_names(state):
    """test_reference_models.py checks the names themselves; this undoes them, to make small upstream files."""

    def undo(name, renames):
        for old, new in reversed(renames.items()):
            name = name.replace(new, old, 1) if new and (old != "backbone.body.stem." or ".layer" not in name) else name
        return name

    head = {old: new for old, new in head_renames("MotifPredictor", {}).items() if old != "rel_compress."}
    return {
        undo(
            undo(name.replace("head.classifier.", "head.rel_compress."), head),
            {"roi_heads.relation.predictor.": "head."},
        )
        if name.startswith("head.")
        else undo(name, {old: new for old, new in _SHARED.items() if new != "head."}): tensor
        for name, tensor in state.items()
        if not (name.startswith("detector.") and name.endswith("num_batches_tracked"))
    }


@pytest.mark.parametrize("container", ["zip", "before_1.6", "bare"])
def test_a_downloaded_folder(shapes, trained, container, tmp_path):
    prefix = "" if container == "bare" else "module."
    state = {prefix + name: tensor for name, tensor in in_upstream_names(weights(trained)).items()}
    state[f"{prefix}roi_heads.attribute.predictor.att_score.bias"] = torch.zeros(3)
    content = {"model": state, "iteration": 28000, "scheduler": {"logger": logging.getLogger("theirs")}}
    torch.save(
        state if container == "bare" else content,
        tmp_path / "model_0028000.pth",
        _use_new_zipfile_serialization=container != "before_1.6",
    )
    (tmp_path / "last_checkpoint").write_text("/home/someone/checkpoints/motif/model_0028000.pth")

    sgg(
        "test",
        *tiny(shapes, tmp_path / "out", *SGCLS, "MODEL.PRETRAINED_DETECTOR_CKPT", tmp_path, "GLOVE_DIR", "absent"),
    )
    assert metrics(tmp_path / "out") == metrics(trained)
    sgg("test", *tiny(shapes, tmp_path, "DATASETS.TRAIN", "absent.json"))  # PredCls, without the training set
    assert metrics(tmp_path)["zR@20"] is None
    assert "cannot be resumed" in refusal("train", *tiny(shapes, tmp_path, *SGCLS))


def test_a_downloaded_folder_predicts_on_photographs_once_it_has_names(shapes, trained, tmp_path):
    torch.save({"model": in_upstream_names(weights(trained))}, tmp_path / "model_final.pth")
    shutil.copy(trained / "config.yml", tmp_path)
    photo = shapes / "shapes/images/test_0000.png"
    command = ["predict", "--input", photo, "--no-pictures", *TASKS["sgdet"], "--weights"]
    for name, folder in (("theirs", tmp_path), ("ours", trained)):
        sgg(*command, folder, "--output", tmp_path / name)
    assert (tmp_path / "theirs/triplets.csv").read_text() == (tmp_path / "ours/triplets.csv").read_text()
    assert "holds no class names" in refusal(*command, tmp_path, "--output", tmp_path, "DATASETS.ROOT", "absent")


def test_relation_training_copies_the_detectors_mlp(shapes, trained, tmp_path):
    detector = {name: tensor for name, tensor in weights(trained).items() if name.startswith("detector.")}
    torch.save({"model": in_upstream_names(detector)}, tmp_path / "detector.pth")
    start = [
        "MODEL.PRETRAINED_DETECTOR_CKPT",
        tmp_path / "detector.pth",
        "MODEL.WEIGHT",
        "catalog://ImageNet",
        "SEED",
        5,
    ]
    sgg("train", *tiny(shapes, tmp_path / "run", *start, "SOLVER.MAX_ITER", 0))
    loaded = weights(tmp_path / "run")
    assert all(torch.equal(loaded[name], tensor) for name, tensor in detector.items() if tensor.ndim)
    for copy in ("object_features", "union_features"):
        assert torch.equal(loaded[f"{copy}.mlp.fc6.weight"], detector["detector.box_head.mlp.fc6.weight"])
    assert "it has no tensor object_features" in refusal(
        "test", *tiny(shapes, tmp_path, "MODEL.WEIGHT", tmp_path / "detector.pth")
    )


def test_a_detector_whose_classes_are_in_another_order(shapes, trained, tmp_path):
    def reverse(content):
        content["object_classes"].reverse()
        for image in content["images"]:
            image["labels"] = [6 - label for label in image["labels"]]

    start = ["MODEL.PRETRAINED_DETECTOR_CKPT", trained, *SGCLS]
    reversed_ = edited(shapes / "shapes/train.json", tmp_path / "train.json", reverse)
    sgg("train", *tiny(shapes, tmp_path / "same", *start))
    sgg("train", *tiny(shapes, tmp_path / "reversed", *start, "DATASETS.TRAIN", reversed_))
    torch.testing.assert_close(weights(tmp_path / "same"), weights(tmp_path / "reversed"), rtol=0, atol=0)


def test_forgetting_the_detector_is_refused(shapes, tmp_path):
    assert "PRETRAINED_DETECTOR_CKPT is not set" in refusal(
        "train", *tiny(shapes, tmp_path, "MODEL.WEIGHT", "catalog://ImageNet")
    )


def test_the_file_asked_for_is_the_one_tested(shapes, trained, tmp_path):
    run = shutil.copytree(trained, tmp_path / "run")
    sgg("test", *tiny(shapes, run, *SGCLS, "MODEL.WEIGHT", run / "model_0000010.pth"))
    assert read(run / "inference/test/metrics.json")["step"] == 10
    assert "absent.pth: no such file" in refusal("test", *tiny(shapes, run, "MODEL.WEIGHT", "absent.pth"))
    assert "nothing to test" in refusal("test", *tiny(shapes, tmp_path / "empty"))


def test_a_fine_tuned_runs_config_does_not_test_its_starting_point(shapes, trained, tmp_path):
    sgg("train", *tiny(shapes, tmp_path, *SGCLS, "MODEL.WEIGHT", trained / "model_final.pth"))
    assert read(tmp_path / "inference/test/metrics.json")["step"] == 2
    expected = read(tmp_path / "inference/test/metrics.json")
    sgg("test", "--config-file", tmp_path / "config.yml")
    assert read(tmp_path / "inference/test/metrics.json") == expected
    recipe = tmp_path / "recipes/fine_tune.yaml"  # the user's own file, which may mean either model
    recipe.parent.mkdir()
    recipe.write_text(f"_BASE_: {TINY}\nMODEL: {{WEIGHT: {trained / 'model_final.pth'}}}\n")
    settings = ["DATASETS.ROOT", shapes, "OUTPUT_DIR", tmp_path, *SGCLS]
    assert "is what the run in" in refusal("test", "--config-file", recipe, *settings)


def test_a_test_takes_the_loss_and_its_fusion_from_the_checkpoint(shapes, tmp_path):
    run = tiny(shapes, tmp_path, *NO_PIXELS)
    sgg("train", *run, "RH.LOSS.NAME", "scr")
    expected = read(tmp_path / "inference/test/metrics.json")
    sgg("test", *run)
    assert read(tmp_path / "inference/test/metrics.json") == expected
    assert "PRIOR_FUSION smoothed, but the config has sum" in refusal("test", *run, "RH.PRIOR_FUSION", "sum")
    assert "it has no tensor" in refusal("test", *run, *SGCLS)  # PredCls trained no label decoder


@pytest.mark.parametrize(
    ("override", "cause"),
    [("RH.PREDICTOR VCTreePredictor", "PREDICTOR MotifPredictor"), ("INPUT.PIXEL_STD (1,1,1)", "INPUT.PIXEL_STD")],
)
def test_a_config_that_changes_what_the_weights_mean(shapes, trained, override, cause, tmp_path):
    message = refusal("test", *tiny(shapes, tmp_path, "MODEL.WEIGHT", trained, *override.split()))
    assert "model_final.pth: was trained with " in message and cause in message


class RunsCode:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda content, _: content["model"].pop("head.roles.bias"), "it has no tensor head.roles.bias"),
        (
            lambda content, _: content["model"].update({"head.roles.bias": torch.zeros(3)}),
            "head.roles.bias has shape [3]",
        ),
        (lambda content, _: content["model"].update({"head.extra": torch.zeros(3)}), "no place for its head.extra"),
        (lambda content, _: content["model"]["head.roles.bias"].fill_(torch.nan), "NaN"),
        (lambda content, _: content.update(format_version=99), "has format 99"),
        (lambda content, _: content.update(statistics=[1]), "not those of format"),
        (lambda content, _: content["model"].update({"head.roles.bias": "text"}), "not those of format"),
        (lambda content, folder: content["config"].update(SEED=folder), "could run code"),
        (lambda content, _: content.clear(), "is not a checkpoint"),
        (lambda content, folder: content.update(extra=RunsCode(folder / "ran")), "could run code"),
    ],
)
def test_damaged_checkpoints(shapes, trained, damage, cause, tmp_path):
    content = torch.load(trained / "model_final.pth", weights_only=True)
    damage(content, tmp_path)
    torch.save(content, tmp_path / "damaged.pth")
    assert cause in refusal("test", *tiny(shapes, tmp_path, *SGCLS, "MODEL.WEIGHT", tmp_path / "damaged.pth"))
    assert not (tmp_path / "ran").exists() and not list(tmp_path.glob("inference/*/*"))


@pytest.mark.parametrize("length", [0, 10, 50_000])
def test_a_file_that_is_cut_short(shapes, trained, length, tmp_path):
    (tmp_path / "cut.pth").write_bytes((trained / "model_final.pth").read_bytes()[:length])
    assert "cut.pth: cannot be read; it is cut short" in refusal(
        "test", *tiny(shapes, tmp_path, "MODEL.WEIGHT", tmp_path / "cut.pth")
    )


def test_one_wrong_bit_in_the_weights(shapes, trained, tmp_path):
    content = bytearray((trained / "model_final.pth").read_bytes())
    content[content.index(weights(trained)["head.classifier.weight"].numpy().tobytes())] ^= 1
    (tmp_path / "copy.pth").write_bytes(content)
    assert "damaged" in refusal("test", *tiny(shapes, tmp_path, *SGCLS, "MODEL.WEIGHT", tmp_path / "copy.pth"))


def test_nothing_that_comes_with_a_checkpoint_names_code_to_run(shapes, trained, tmp_path):
    (tmp_path / "plugin.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    content = torch.load(trained / "model_final.pth", weights_only=True)
    content["config"]["PLUGINS"] = (str(tmp_path / "plugin.py"),)
    torch.save(content, tmp_path / "ours.pth")
    torch.save(in_upstream_names(content["model"]), tmp_path / "theirs.pth")
    (tmp_path / "config.yml").write_text(f"_BASE_: {trained / 'config.yml'}\nPLUGINS: [plugin.py]\n")
    for name in ("ours.pth", "theirs.pth"):
        given = ["--input", shapes / "shapes/val.json", "--output", tmp_path / "out", "--no-pictures"]
        sgg("predict", "--weights", tmp_path / name, *given)
    sgg("test", *tiny(shapes, tmp_path / "out", *SGCLS, "MODEL.WEIGHT", tmp_path / "ours.pth"))
    assert (
        not (tmp_path / "ran").exists() and "plugin.py" not in (tmp_path / "out/inference/test/config.yml").read_text()
    )


def test_predicting_needs_only_the_checkpoint(shapes, trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(trained / "model_final.pth", "alone.pth")
    test = shapes / "shapes/test.json"
    sgg("predict", "--no-pictures", "--weights", "alone.pth", "--input", test, "--output", "out", "--top-k", 20)
    graphs = read("out/predictions.json")
    assert {len(graph["rel_pairs"]) for graph in graphs.values()} == {20}
    assert graphs["test_0000"]["bbox"] == read(test)["images"][0]["boxes"]
    for predictions in ("out/predictions.json", trained / "inference/test/predictions.h5"):
        sgg("score", "--ground-truth", test, "--predictions", predictions, "--task", "sgcls", "--output", "m.json")
        for name in ("ng-R@20", "mR@20", "mAP@0.5"):
            assert read("m.json")["metrics"][name] == metrics(trained)[name]
    assert "holds sgcls predictions" in refusal(
        "score", "--ground-truth", test, "--predictions", predictions, "--task", "predcls"
    )

    bare = {"id": 1, "file": str(shapes / "shapes/images/test_0000.png"), "width": 128, "height": 128}
    write(tmp_path / "bare.json", {"object_classes": ["thing"], "predicate_classes": ["near"], "images": [bare]})
    sgg(
        "predict", "--no-pictures", "--weights", "alone.pth", "--input", "bare.json", "--output", "out", *TASKS["sgdet"]
    )
    assert len(read("out/predictions.json")["1"]["bbox"]) == 8
    assert read("out/classes.json")["object_classes"] == read(test)["object_classes"]


def test_a_detector_with_a_timm_body_trains_and_carries_a_relation_model(shapes, tmp_path):
    body = ["MODEL.BACKBONE.CONV_BODY", "timm/resnet10t-FPN"]
    detector = [
        "MODEL.RELATION_ON",
        False,
        "MODEL.BACKBONE.FREEZE_CONV_BODY_AT",
        2,
        "MODEL.BACKBONE.FREEZE_BATCH_NORM",
        True,
    ]
    for steps in (0, 2):
        sgg("train", *tiny(shapes, tmp_path / str(steps), *body, *detector, "SOLVER.MAX_ITER", steps))
    before, after = weights(tmp_path / "0"), weights(tmp_path / "2")
    moved = {name.removeprefix("detector.backbone.") for name in before if not torch.equal(before[name], after[name])}
    assert "body.layer2.0.conv2.weight" in moved
    assert not [name for name in moved if name.startswith(("body.conv1", "body.layer1")) or ".bn" in name]
    run = tiny(shapes, tmp_path / "relations", *body, *SGCLS, "MODEL.PRETRAINED_DETECTOR_CKPT", tmp_path / "2")
    sgg("train", *run)
    expected = metrics(tmp_path / "relations")
    sgg("test", *run)
    assert metrics(tmp_path / "relations") == expected


def test_a_shortlist_is_recorded_with_the_metrics(shapes, trained, tmp_path):
    run = tiny(shapes, tmp_path, *SGCLS, "MODEL.WEIGHT", trained)
    assert "Approximate" in sgg("test", *run, "TEST.RELATION.PAIR_SHORTLIST", 5)
    assert read(tmp_path / "inference/test/metrics.json")["pair_shortlist"] == 5
    assert {len(graph.pairs) for _, graph in StoredPredictions(tmp_path / "inference/test/predictions.h5")} == {5}
    sgg("test", *run, "TEST.RELATION.PAIR_SHORTLIST", 100)
    assert metrics(tmp_path) == metrics(trained)


def test_a_detector_that_gives_nan_is_not_scored_as_finding_nothing(shapes, trained, tmp_path):
    content = torch.load(trained / "model_final.pth", weights_only=True)
    content["model"]["detector.backbone.body.conv1.weight"].fill_(torch.nan)
    torch.save(content, tmp_path / "model_final.pth")
    assert "test_0000: the detector's output is NaN" in refusal("test", *tiny(shapes, tmp_path, *TASKS["sgdet"]))
