"""Runs from start to finish: resuming, schedules, several processes, and runs that must stop."""

import itertools
import shutil
import sys

import pytest
import torch
from helpers import (
    DETECTIONS,
    NO_PIXELS,
    PLATEAU,
    REAL_TORCHRUN,
    SCR,
    TASKS,
    TEST,
    TINY,
    TRAIN,
    edited,
    identical,
    launch,
    logged,
    metrics,
    read,
    refusal,
    sgg,
    tiny,
    torchrun,
    weights,
    words,
    write,
)
from models import built
from PIL import Image

from maskrcnn_benchmark.config.loading import load_config
from maskrcnn_benchmark.config.settings import training_settings
from maskrcnn_benchmark.debias.losses.base import LOSSES
from maskrcnn_benchmark.engine.optimisation import Optimiser, Schedule
from maskrcnn_benchmark.modeling.heads.base import HEADS


@pytest.mark.parametrize(
    "settings",
    [
        [*SCR, *TASKS["sgcls"], *PLATEAU, "DATALOADER.NUM_WORKERS", 2],
        ["RH.PREDICTOR", "VCTreePredictor", *TASKS["sgdet"], "SOLVER.OPTIMIZER", "SGD", "RH.SAMPLER.NAME", "bilevel"],
        ["MODEL.RELATION_ON", False],
    ],
    ids=["motifs", "vctree", "detector"],
)
def test_five_steps_a_move_and_five_more_are_ten(shapes, settings, tmp_path):
    sgg("train", *tiny(shapes, tmp_path / "whole", *settings, "SOLVER.MAX_ITER", 10))
    sgg("train", *tiny(shapes, tmp_path / "half", *settings, "SOLVER.MAX_ITER", 5))
    shutil.move(tmp_path / "half", tmp_path / "moved")
    assert "Resuming" in sgg(
        "train", *tiny(shapes, tmp_path / "moved", *settings, "SOLVER.MAX_ITER", 10, "DATALOADER.NUM_WORKERS", 0)
    )
    identical(tmp_path / "whole", tmp_path / "moved")
    assert metrics(tmp_path / "whole") == metrics(tmp_path / "moved")


def test_the_folder_of_a_run(shapes, tmp_path):
    settings = [
        "SOLVER.MAX_ITER",
        5,
        "SOLVER.CHECKPOINT_PERIOD",
        1,
        "SOLVER.KEEP_CHECKPOINTS",
        2,
        "SOLVER.TO_VAL",
        True,
    ]
    printed = sgg("train", *tiny(shapes, tmp_path, *NO_PIXELS, *settings))
    assert "applied learning rate 0.008" in printed and "ng-mR" in printed
    models = ["model_0000003.pth", "model_0000004.pth", "model_best.pth", "model_final.pth"]
    assert sorted(path.name for path in tmp_path.glob("*.pth")) == models
    assert (tmp_path / "last_checkpoint").read_text() == "model_final.pth"
    assert "tail" in (tmp_path / "log.txt").read_text() and list(logged(tmp_path, "val/R@100")) == [5]

    saved = (tmp_path / "model_final.pth").stat().st_mtime_ns
    assert "finished at step 5" in sgg("train", "--config-file", tmp_path / "config.yml")
    assert (tmp_path / "model_final.pth").stat().st_mtime_ns == saved


def test_another_seed_gives_another_model(shapes, tmp_path):
    for seed in (0, 1):
        sgg("train", *tiny(shapes, tmp_path / str(seed), *NO_PIXELS, "SEED", seed))
    assert not torch.equal(*(weights(tmp_path / seed)["head.classifier.weight"] for seed in "01"))


def test_a_change_on_resuming_is_applied_or_refused(shapes, tmp_path):
    run = tiny(shapes, tmp_path / "run", *NO_PIXELS, "SOLVER.LOG_PERIOD", 1)
    sgg("train", *run)
    longer = [*run, "SOLVER.MAX_ITER", 3]
    assert "SOLVER.BASE_LR was 0.002 and is now 0.01" in refusal("train", *run, "SOLVER.BASE_LR", 0.01)
    assert "LOSS.NAME was cross_entropy and is now scr" in refusal("train", *longer, *SCR)
    assert "GLOVE_DIR" in refusal("train", *longer, "GLOVE_DIR", tmp_path)
    assert "MODEL.WEIGHT" in refusal("train", *longer, "MODEL.WEIGHT", tmp_path / "run/model_final.pth")
    assert "past SOLVER.MAX_ITER" in refusal("train", *run, "SOLVER.MAX_ITER", 1)
    for edit, cause in [
        (lambda content: content["predicate_classes"].append("new"), "predicates differ"),
        (lambda content: content["images"][0]["relations"].pop(), "with other annotations"),
    ]:
        changed = edited(shapes / "shapes/train.json", tmp_path / "train.json", edit)
        assert cause in refusal("train", *longer, "DATASETS.TRAIN", changed)
    sgg("train", *longer, "SOLVER.BASE_LR", 0.01)
    assert logged(tmp_path / "run", "train/learning_rate")[3] == pytest.approx(0.04)


@pytest.mark.parametrize(
    ("settings", "factors"),
    [
        ("SOLVER.STEPS (6,8)", {0: 0.1, 2: 0.55, 4: 1, 5: 1, 6: 0.1, 8: 0.01}),
        ("SOLVER.WARMUP_METHOD constant", {3: 0.1, 4: 1}),
        ("SOLVER.SCHEDULE.TYPE WarmupCosineLR", {2: 0.55, 4: 1, 8: 0.5, 12: 0}),
        (
            "SOLVER.SCHEDULE.TYPE WarmupCosineLR SOLVER.SCHEDULE.COSINE_START 8 "
            "SOLVER.SCHEDULE.COSINE_FINAL_FACTOR 0.1",
            {8: 1, 10: 0.55, 12: 0.1},
        ),
    ],
)
def test_schedules(settings, factors):
    cfg = load_config(TINY, f"SOLVER.WARMUP_ITERS 4 SOLVER.WARMUP_FACTOR 0.1 SOLVER.MAX_ITER 12 {settings}".split())
    assert {step: Schedule(training_settings(cfg).schedule).factor(step) for step in factors} == pytest.approx(factors)


def test_a_plateau_lowers_the_rate_and_then_ends_the_run(shapes, tmp_path):
    settings = [*PLATEAU, "SOLVER.SCHEDULE.MAX_DECAY_STEP", 2, "SOLVER.MAX_ITER", 50, "SOLVER.LOG_PERIOD", 1]
    sgg("train", *tiny(shapes, tmp_path, *NO_PIXELS, *settings))
    rates = logged(tmp_path, "train/learning_rate")
    # No result beats the first best, 0, by the threshold of 1. So the validations at steps 4 and 8 lower the rate.
    assert (rates[4], rates[5], max(rates)) == (pytest.approx(0.008), pytest.approx(0.004), 8)


def test_weight_decay_spares_biases_and_freq_and_the_detector_stays(shapes, tmp_path):
    sgd = ["SOLVER.OPTIMIZER", "SGD", "SOLVER.MAX_ITER", 1, "SOLVER.WARMUP_ITERS", 0]
    for name, decay in (("without", 0), ("with", 10)):
        sgg("train", "--skip-test", *tiny(shapes, tmp_path / name, *sgd, "SOLVER.WEIGHT_DECAY", decay))
    plain, decayed = weights(tmp_path / "without"), weights(tmp_path / "with")
    moved = {name for name in plain if not torch.equal(plain[name], decayed[name])}
    assert {"head.classifier.weight", "union_features.mlp.fc6.weight"} <= moved
    assert not [name for name in moved if "bias" in name or name.startswith("detector.")]


def with_degenerate_images(content):
    """The first of two processes gets some batches without a pair: an empty box takes its relation with it."""
    for number, image in enumerate(content["images"][::2]):
        # Of equal boxes a batch norm would leave only rounding, which would then decide the ReLU behind it.
        image.update(
            boxes=[[5, 5, 5, 5], [9, 9, 30 + 7 * number, 30 + 5 * number]], labels=[1, 2], relations=[[0, 1, 1]]
        )


@pytest.mark.parametrize(
    "settings",
    [
        [*SCR, *TASKS["sgcls"], "RH.LOSS.SCR.REWEIGHT_OBJECTS", True],
        ["RH.PREDICTOR", "CausalAnalysisPredictor", "RH.CAUSAL.CONTEXT_LAYER", "vctree", *TASKS["sgdet"], *DETECTIONS],
        ["RH.PREDICTOR", "BGNNPredictor", "RH.BGNN_MODULE.PRETRAIN_ITERS", 2, "RH.SAMPLER.NAME", "bilevel"],
        ["MODEL.RELATION_ON", False, "MODEL.BACKBONE.FREEZE_BATCH_NORM", True],
    ],
    ids=["motifs_scr", "causal_vctree", "bgnn", "detector"],
)
def test_the_same_updates_on_one_process_and_on_two(shapes, settings, tmp_path):
    train = edited(shapes / "shapes/train.json", tmp_path / "train.json", with_degenerate_images)
    rate = 0.01 if "MODEL.RELATION_ON" in settings else 0.03  # of a step
    settings = [*settings, "DATASETS.TRAIN", train, "SOLVER.IMS_PER_BATCH", 3, "SOLVER.MAX_ITER", 6]
    settings += [
        "SOLVER.OPTIMIZER",
        "SGD",
        "SOLVER.BASE_LR",
        rate / 3,
        "RH.CONTEXT_DROPOUT_RATE",
        0,
        "RH.PAIR_GEOMETRY",
        "layout",
    ]
    sgg("train", "--skip-test", *tiny(shapes, tmp_path / "start", *settings, "SOLVER.MAX_ITER", 0))
    sgg("train", *tiny(shapes, tmp_path / "one", *settings))
    torchrun(2, TRAIN, *tiny(shapes, tmp_path / "two", *settings))
    start, one, two = (weights(tmp_path / name) for name in ("start", "one", "two"))
    assert max((one[name] - start[name]).abs().max() for name in start if name.endswith("weight")) > 1e-3
    torch.testing.assert_close(two, one, atol=1e-5, rtol=1e-4)
    for name in ("train/loss", "train/gradient_norm"):
        assert logged(tmp_path / "two", name) == pytest.approx(logged(tmp_path / "one", name), rel=1e-3)
    # The same weights, since rounding alone reorders the nearly equal scores of so young a model.
    sgg("test", *tiny(shapes, tmp_path / "retested", *settings, "MODEL.WEIGHT", tmp_path / "two/model_final.pth"))
    assert metrics(tmp_path / "two") == pytest.approx(metrics(tmp_path / "retested"), abs=1e-6)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_no_thread_of_the_process_group_outlives_a_run(shapes, tmp_path):
    """Now and then, one that did would abort a finished run as Python exits."""
    run = tiny(shapes, tmp_path, *NO_PIXELS, "SOLVER.MAX_ITER", 1)
    printed = launch(*REAL_TORCHRUN, "tests/support/threads_left.py", "train", "--skip-test", *run).stdout
    assert printed.count("threads:") == 2
    assert "pt_gloo" not in printed


def without_dropout(head):
    settings = ["RH.PREDICTOR", head, "RH.CONTEXT_DROPOUT_RATE", 0]
    if "DROPOUT_RATE" in HEADS[head].options:
        settings += [f"RH.{HEADS[head].subtree}.DROPOUT_RATE", 0]
    return settings


def test_every_other_head_and_loss_updates_alike_on_two_processes(shapes, tmp_path):
    """Each head gets one of the losses in turn. One launch runs them all, since starting is what takes time."""
    train = edited(shapes / "shapes/train.json", tmp_path / "train.json", with_degenerate_images)
    shared = [*NO_PIXELS, *TASKS["sgcls"], "DATASETS.TRAIN", train, "SOLVER.IMS_PER_BATCH", 2, "SOLVER.MAX_ITER", 5]
    shared += ["SOLVER.OPTIMIZER", "SGD", "RH.REL_OBJ_MULTI_TASK_LOSS", True]
    heads = [head for head in HEADS if head not in ("DT2Predictor", "FrequencyPredictor")]  # fixed dropout; no steps
    runs = {
        head: [*shared, *without_dropout(head), "RH.LOSS.NAME", loss]
        for head, loss in zip(heads, itertools.cycle(LOSSES))
    }
    assert len(runs) >= len(list(LOSSES))
    del runs["DRMPredictor"]  # it contrasts the pairs of one process, as published; test_seam.py has it
    runs["gcl"] = [*shared, *without_dropout("SHAPredictor"), "RH.LOSS.NAME", "gcl"]
    runs["squat"] = [*shared, *without_dropout("SquatPredictor"), "RH.SQUAT.PRETRAIN_ITERS", 2]
    runs["eicr"] = [*shared, *without_dropout("MotifPredictor"), "RH.LOSS.NAME", "eicr"]
    for head, settings in runs.items():
        sgg("train", "--skip-test", *tiny(shapes, tmp_path / "one" / head, *settings))
    listed = [words(*tiny(shapes, tmp_path / "two" / head, *settings)[1:]) for head, settings in runs.items()]
    torchrun(2, "tests/support/train_several.py", write(tmp_path / "runs.json", listed))
    for head in runs:
        one, two = (weights(tmp_path / name / head) for name in ("one", "two"))
        torch.testing.assert_close(two, one, atol=2e-5, rtol=1e-4, msg=lambda text, head=head: f"{head}: {text}")


def test_resuming_on_two_processes(shapes, tmp_path):
    settings = [*SCR, *PLATEAU, "SOLVER.MAX_ITER", 6, "SOLVER.CHECKPOINT_PERIOD", 3]
    torchrun(2, TRAIN, *tiny(shapes, tmp_path / "whole", *settings))
    (tmp_path / "resumed").mkdir()
    shutil.copy(tmp_path / "whole/model_0000003.pth", tmp_path / "resumed")
    torchrun(2, TRAIN, *tiny(shapes, tmp_path / "resumed", *settings))
    identical(tmp_path / "whole", tmp_path / "resumed")


def test_metrics_depend_on_neither_the_batch_nor_the_processes(shapes, tmp_path):
    def mix_sizes(content):
        for number, image in enumerate(content["images"]):
            image.update(width=128 + 30 * (number % 3), height=128 + 45 * (number % 2))
            Image.open(image["file"]).crop((0, 0, image["width"], image["height"])).save(tmp_path / f"{number}.png")
            image["file"] = f"{number}.png"

    mixed = edited(shapes / "shapes/test.json", tmp_path / "test.json", mix_sizes)
    run = tiny(shapes, tmp_path / "run", "DATASETS.TEST", mixed, *TASKS["sgdet"], *DETECTIONS, "SOLVER.MAX_ITER", 30)
    sgg("train", *run, "TEST.IMS_PER_BATCH", 1)
    expected = metrics(tmp_path / "run")
    assert expected["ng-R@100"] > 0
    (tmp_path / "run/inference/test/metrics.json").unlink()
    torchrun(3, TEST, *run, "TEST.IMS_PER_BATCH", 5)
    assert metrics(tmp_path / "run") == pytest.approx(expected)


def test_a_loss_that_is_not_finite_stops_the_run(shapes, tmp_path):
    settings = ["SOLVER.BASE_LR", 1e30, "SOLVER.MAX_ITER", 20, "SOLVER.CHECKPOINT_PERIOD", 1]
    message = refusal("train", *tiny(shapes, tmp_path, *NO_PIXELS, *settings))
    assert "the predicates loss is nan" in message and "on images train_00" in message
    assert all(
        tensor.isfinite().all() for tensor in weights(tmp_path, (tmp_path / "last_checkpoint").read_text()).values()
    )


def test_sgd_is_unharmed_by_a_float16_overflow_on_its_first_step(shapes):
    model, _, _ = built(shapes, *NO_PIXELS, dtype=torch.float16)
    cfg = load_config(TINY, ["SOLVER.OPTIMIZER", "SGD", "SOLVER.WARMUP_ITERS", "0"])
    optimiser, bias = (
        Optimiser(training_settings(cfg).optimiser, model),
        model.relation_model.head.roles.bias,
    )
    for scale in (torch.inf, 0.01):
        optimiser.backward(scale * bias.sum())
        optimiser.step(1)
    assert bias.tolist() == pytest.approx([-0.01 * 0.008] * len(bias))


@pytest.mark.parametrize(
    ("key", "edit", "cause"),
    [
        ("TEST", lambda content: content["images"][2].update(file="gone.png"), "missing image"),
        ("TEST", lambda content: content["images"][2].pop("file"), "test_0002 has no 'file'"),
        ("TEST", lambda content: content["object_classes"].__setitem__(0, "cube"), "has no 'cube'"),
        ("TRAIN", lambda content: [image.update(width=140) for image in content["images"]], "recorded as 140x128"),
        (
            "TRAIN",
            lambda content: [image.update(relations=[]) for image in content["images"]],
            "no relations to train on",
        ),
    ],
)
def test_bad_data_is_found_before_any_step(shapes, key, edit, cause, tmp_path):
    path = edited(shapes / f"shapes/{key.lower()}.json", tmp_path / "bad.json", edit)
    assert cause in refusal(
        "train", *tiny(shapes, tmp_path / "run", f"DATASETS.{key}", path, "DATALOADER.NUM_WORKERS", 1)
    )
    assert not list(tmp_path.glob("run/*.pth"))


def test_an_image_in_both_train_and_test_is_refused_but_a_shared_id_is_not(shapes, tmp_path):
    first = read(shapes / "shapes/train.json")["images"][0]
    leaked = first | {"id": "renamed", "file": str(shapes / "shapes" / first["file"])}
    path = edited(shapes / "shapes/test.json", tmp_path / "test.json", lambda content: content["images"].append(leaked))
    assert "renamed is also in the training set" in refusal(
        "train", *tiny(shapes, tmp_path / "run", "DATASETS.TEST", path)
    )
    edited(shapes / "shapes/test.json", path, lambda content: content["images"][0].update(id=first["id"]))
    sgg("train", *tiny(shapes, tmp_path / "run", "DATASETS.TEST", path))


def test_classes_in_another_order_are_matched_by_name(shapes, tmp_path):
    def reverse(content):
        content["object_classes"].reverse(), content["predicate_classes"].reverse()
        for image in content["images"]:
            image["labels"] = [6 - label for label in image["labels"]]
            image["relations"] = [[s, o, 9 - p] for s, o, p in image["relations"]]

    path = edited(shapes / "shapes/test.json", tmp_path / "reversed.json", reverse)
    run = tmp_path / "run"
    sgg("train", *tiny(shapes, run, *NO_PIXELS, "DATASETS.TEST", f"(shapes/test.json, {path})"))
    assert metrics(run, "reversed") == metrics(run)
    sgg("predict", "--no-pictures", "--weights", run, "--input", path, "--output", tmp_path)
    for predictions in (tmp_path / "predictions.json", run / "inference/test/predictions.h5"):
        sgg(
            "score",
            "--ground-truth",
            path,
            "--predictions",
            predictions,
            "--task",
            "predcls",
            "--output",
            tmp_path / "m.json",
        )
        assert read(tmp_path / "m.json")["metrics"]["mR@20"] == pytest.approx(metrics(run)["mR@20"])


def test_zero_shot_triplets_are_those_absent_from_training(shapes, tmp_path):
    def of_image(image):
        return {(image["labels"][s], image["labels"][o], p) for s, o, p in image["relations"]}

    def triplets(split):
        return set().union(*map(of_image, read(shapes / f"shapes/{split}.json")["images"]))

    sgg("train", *tiny(shapes, tmp_path, *NO_PIXELS))
    counted, unseen = read(tmp_path / "inference/test/metrics.json"), triplets("test") - triplets("train")
    test_images = read(shapes / "shapes/test.json")["images"]
    assert 0 < counted["images_scored_zero_shot"] == sum(bool(of_image(image) & unseen) for image in test_images) < 7
    listed = write(tmp_path / "unseen.json", list(unseen))
    assert "the list in unseen.json" in sgg(
        "test", *tiny(shapes, tmp_path, *NO_PIXELS, "TEST.ZERO_SHOT_TRIPLETS", listed)
    )
    from_list = read(tmp_path / "inference/test/metrics.json")
    assert from_list == counted | {"zero_shot_source": "the list in unseen.json", "record": from_list["record"]}


def test_a_warm_feature_cache_replaces_the_backbone(shapes, tmp_path):
    """Its entries are zeroed, so a run that computed features again would equal the first."""
    cache = ["MODEL.FEATURE_CACHE.DIR", tmp_path / "cache", "MODEL.FEATURE_CACHE.LIMIT_GB", 1]
    sgg("train", *tiny(shapes, tmp_path / "cold", *cache))
    entries = {path: path.stat().st_mtime_ns for path in (tmp_path / "cache").iterdir()}
    assert len(entries) == 2 * 4 + 7  # two training batches and the test images
    sgg("train", *tiny(shapes, tmp_path / "warm", *cache))
    identical(tmp_path / "cold", tmp_path / "warm")
    assert {path: path.stat().st_mtime_ns for path in (tmp_path / "cache").iterdir()} == entries

    for path in entries:
        torch.save([level.zero_() for level in torch.load(path, weights_only=True)], path)
    sgg("train", *tiny(shapes, tmp_path / "zeroed", *cache))
    name = "object_features.mlp.fc6.weight"
    assert not weights(tmp_path / "zeroed")[name].equal(weights(tmp_path / "cold")[name])


def test_the_feature_cache_changes_nothing_and_keeps_to_its_limit(shapes, tmp_path):
    cache = ["MODEL.FEATURE_CACHE.DIR", tmp_path / "cache", "MODEL.FEATURE_CACHE.LIMIT_GB", 0.0004]
    sgg("train", *tiny(shapes, tmp_path / "plain"))
    sgg("train", *tiny(shapes, tmp_path / "other_weights", *cache, "SEED", 1))
    stale = set((tmp_path / "cache").iterdir())
    for name in ("filling", "reading"):
        sgg("train", *tiny(shapes, tmp_path / name, *cache))
        identical(tmp_path / "plain", tmp_path / name)
    entries = set((tmp_path / "cache").iterdir())
    assert entries and stale and not entries & stale and sum(path.stat().st_size for path in entries) <= 400_000
