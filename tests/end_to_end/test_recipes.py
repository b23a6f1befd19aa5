"""The recipes under configs/paper train as their authors' releases do. The values are those of the releases."""

import shutil

import numpy as np
import pytest
import timm
import torch
from helpers import NO_PIXELS, REPOSITORY, TASKS, TINY, logged, metrics, outcome, refusal, sgg, tiny, weights, words
from models import built, training_step

from maskrcnn_benchmark.config.loading import load_config
from maskrcnn_benchmark.config.schema import flatten
from maskrcnn_benchmark.config.settings import training_settings
from maskrcnn_benchmark.engine.optimisation import Schedule
from maskrcnn_benchmark.modeling.heads import dt2

DT2 = ["RH.PREDICTOR", "DT2Predictor"]
KERN = ["RH.PREDICTOR", "KERNPredictor"]
ON_TEST_SET = ["SOLVER.TO_VAL", True, "SOLVER.VAL_PERIOD", 2, "DATASETS.VAL", "shapes/test.json", *NO_PIXELS]


@pytest.mark.parametrize(
    ("config", "rate", "settings"),
    [
        ("paper/motifs/sgdet", 0.12, {"SOLVER.MAX_ITER": 50_000}),
        ("paper/motifs_tde/sgdet", 0.12, {"SOLVER.VAL_METRIC": "R@100", "SOLVER.VAL_AS_TEST": False}),
        ("paper/imp/sgcls", 0.012, {}),
        ("paper/motifs_scr/sgdet", 0.08, {"RH.LOSS.SCR.REFERENCE_IMAGES": 4}),
        ("paper/vctree_scr/predcls", 0.012, {"RH.LOSS.SCR.REFERENCE_IMAGES": 6}),
        ("paper/bgnn_scr/sgdet", 0.096, {"SOLVER.IMS_PER_BATCH": 12, "RH.LOSS.SCR.REFERENCE_IMAGES": 6}),
        ("paper/kern/sgdet", 2e-5, {"SOLVER.IMS_PER_BATCH": 2, "SOLVER.ADAM_EPS": 1e-3, "SOLVER.WEIGHT_DECAY": 0}),
        ("paper/dt2_acbs/sgcls", 1e-3, {"SOLVER.WEIGHT_DECAY": 0, "RH.STAGES.ACBS.HALVING_EPOCHS": 5}),
        (
            "paper/reldn/open_images_v4",
            0.01,
            {
                "INPUT.MIN_SIZE_TRAIN": (800,),
                "INPUT.MAX_SIZE_TEST": 1333,
                "RH.REQUIRE_BOX_OVERLAP": True,
                "TEST.RELATION.REQUIRE_OVERLAP": True,
            },
        ),
        # Ours, whose rate is the one with which they were made.
        ("demo/detector", 0.004, {}),
        ("gqa200/detector", 0.001, {}),
        ("psg/detector", 0.001, {}),
        ("e2e_relation_detector_R_50_FPN_1x", 0.001, {}),
    ],
)
def test_a_recipes_values(config, rate, settings):
    values = flatten(load_config(f"configs/{config}.yaml"))
    assert values["SOLVER.BASE_LR"] * values["SOLVER.IMS_PER_BATCH"] == pytest.approx(rate)
    assert [values[key] for key in words(*settings)] == list(settings.values())


def test_dt2s_rate_halves_every_five_of_its_twenty_epochs():
    solver = training_settings(load_config("configs/paper/dt2_acbs/predcls.yaml")).schedule
    epoch = solver.max_steps // 20
    assert [Schedule(solver).factor(number * epoch) for number in (0, 4, 5, 10, 19)] == [1, 1, 0.5, 0.25, 0.125]


def test_acbs_halves_its_rate_every_five_epochs(shapes, tmp_path, monkeypatch):
    rates = []
    monkeypatch.setattr("maskrcnn_benchmark.debias.staged.acbs._STEPS_PER_TURN", 1)
    monkeypatch.setattr(torch.optim.Adam, "step", lambda self: rates.append(self.param_groups[0]["lr"]))
    sgg("train", *tiny(shapes, tmp_path, *NO_PIXELS, "RH.STAGES.NAME", "acbs", "SOLVER.OPTIMIZER", "SGD"))
    assert rates == [1e-3] * 5 + [5e-4] * 5 + [2.5e-4] * 5 + [1.25e-4] * 5


@pytest.mark.parametrize(
    ("head", "option"),
    [
        ("CausalAnalysisPredictor", ["RH.CAUSAL.EFFECT_TYPE", "TDE"]),
        ("SquatPredictor", ["RH.SQUAT.TEST_RHO", 0.05]),
    ],
)
def test_validation_leaves_out_what_is_only_for_the_test(head, option, shapes, tmp_path):
    runs = {"plain": [], "option": option, "as_test": [*option, "SOLVER.VAL_AS_TEST", True]}
    validated, tested = {}, {}
    for name, settings in runs.items():
        sgg("train", *tiny(shapes, tmp_path / name, *ON_TEST_SET, "RH.PREDICTOR", head, *settings))
        validated[name], tested[name] = logged(tmp_path / name, "val/R@20")[2], metrics(tmp_path / name)["R@20"]
    assert tested["option"] != tested["plain"]
    assert validated["option"] == validated["plain"] == pytest.approx(tested["plain"])
    assert validated["as_test"] == pytest.approx(tested["option"])


def test_adams_epsilon_and_kerns_slow_layers(shapes, tmp_path):
    """Adam's first update is rate x g / (|g| + epsilon): the rate itself, unless epsilon is large."""
    solver = [*KERN, "SOLVER.WARMUP_ITERS", 0, "SOLVER.WEIGHT_DECAY", 0]
    runs = {"start": [0], "moved": [1], "damped": [1, "SOLVER.ADAM_EPS", 1e4]}
    for name, settings in runs.items():
        sgg("train", "--skip-test", *tiny(shapes, tmp_path / name, *solver, "SOLVER.MAX_ITER", *settings))
    start, moved, damped = (weights(tmp_path / name) for name in runs)
    rates = {
        "head.classifier.weight": 0.008,
        "union_features.reduce.weight": 0.008,
        "union_features.mlp.fc6.weight": 0.0008,
        "object_features.mlp.fc7.weight": 0.0008,
    }
    for name, rate in rates.items():
        assert (moved[name] - start[name]).abs().max().item() == pytest.approx(rate, rel=0.02)
        assert (damped[name] - start[name]).abs().max().item() < rate / 1000


def test_kern_trains_with_the_prior_of_the_annotated_labels(shapes):
    model, batch, _ = built(shapes, *KERN, *TASKS["sgcls"], *NO_PIXELS)
    head, priors = model.relation_model.head, []
    head.relations.register_forward_hook(lambda _, inputs, __: priors.append(inputs[2]))
    _, output = training_step(model, batch)
    labels = torch.from_numpy(np.concatenate([sample.labels for sample in batch.samples]))
    assert not output.head.labels.equal(labels)
    table = head.prior.unflatten(0, (6, 6))
    assert priors[0].equal(table[labels[output.pairs.subjects], labels[output.pairs.objects]])


def test_dt2_starts_from_a_file_and_trains_its_last_two_stages(shapes, tmp_path):
    torch.manual_seed(1)
    body = timm.create_model("test_resnet", num_classes=7).state_dict()
    torch.save({f"module.{name}": tensor + 1 for name, tensor in body.items()}, tmp_path / "body.pth")
    sgg("train", "--skip-test", *tiny(shapes, tmp_path / "run", *DT2, "RH.BODY_WEIGHTS", tmp_path / "body.pth"))
    trained = weights(tmp_path / "run")
    places = {"conv1": "trunk.0", "bn1": "trunk.1", "layer1": "trunk.4", "layer2": "trunk.5"}
    places |= {"layer3": "trunk.6", "layer4": "appearance.0"}
    for name, tensor in body.items():
        layer, _, rest = name.partition(".")
        if layer != "fc" and rest.endswith(("running_mean", "conv1.weight")):
            assert trained[f"head.{places[layer]}.{rest}"].equal(tensor + 1) == (layer not in ("layer3", "layer4"))

    del body["layer3.0.conv1.weight"]
    torch.save(body, tmp_path / "other.pth")
    message = refusal("train", *tiny(shapes, tmp_path / "other", *DT2, "RH.BODY_WEIGHTS", tmp_path / "other.pth"))
    assert "no tensor layer3.0.conv1.weight" in message


def test_dt2s_second_pass_over_a_chunk_leaves_its_statistics_alone(shapes, monkeypatch):
    monkeypatch.setattr(dt2, "_CROPS_AT_A_TIME", 8)
    model, batch, _ = built(shapes, *DT2)
    norm = model.relation_model.head.appearance[0][0].bn1
    losses, _ = training_step(model, batch)
    after_forward = norm.running_mean.clone()
    sum(losses.values()).backward()
    assert after_forward.any() and norm.running_mean.equal(after_forward) and norm.momentum == 0.1


@pytest.mark.parametrize("is_a_copy", [False, True])
def test_shipped_configs_do_not_warn_of_their_own_keys(is_a_copy, tmp_path):
    """After `pip install .`, the files in the clone are copies of the package's."""
    configs = shutil.copytree(REPOSITORY / "configs", tmp_path / "configs") if is_a_copy else REPOSITORY / "configs"
    for name in ("boxes_only", "resnet18_cpu", "photos", "demo/relations", "paper/motifs/predcls", "paper/kern/sgdet"):
        _, printed, _ = outcome(["check-data", "--config-file", configs / f"{name}.yaml", "--root", "none"])
        assert "MISSING" in printed and "effect" not in printed


def test_an_edited_copy_of_a_shipped_config_is_the_users(tmp_path):
    config = shutil.copytree(REPOSITORY / "configs", tmp_path / "configs") / "boxes_only.yaml"
    config.write_text(config.read_text() + "MODEL.ROI_RELATION_HEAD.LOSS.SCR.LAMBDA: 0.03\n")
    assert "SCR.LAMBDA has no effect" in outcome(["check-data", "--config-file", config, "--root", "none"])[1]


@pytest.mark.parametrize(
    ("in_file", "typed", "named"),
    [
        ("SOLVER: {STEPS: [5], SCHEDULE: {TYPE: WarmupCosineLR}}", [], "SOLVER.STEPS"),
        ("MODEL.ROI_RELATION_HEAD.LOSS.SCR.LAMBDA: 0.03", [], "LOSS.SCR.LAMBDA"),
        ("SEED: 1", ["SOLVER.OPTIMIZER", "SGD", "SOLVER.ADAM_EPS", 0.001], "SOLVER.ADAM_EPS"),
        ("SEED: 1", ["TEST.RELATION.REQUIRE_OVERLAP", True], "TEST.RELATION.REQUIRE_OVERLAP"),
        ("SEED: 1", ["MODEL.FLIP_AUG", False], "MODEL.FLIP_AUG"),
        ("SOLVER.SCHEDULE.TYPE: WarmupReduceLROnPlateau", ["SOLVER.STEPS", "(5,)"], "SOLVER.STEPS"),
    ],
)
def test_a_users_key_without_effect_is_named(in_file, typed, named, shapes, tmp_path):
    (tmp_path / "mine.yaml").write_text(f"_BASE_: {TINY}\n{in_file}\n")
    settings = ["DATASETS.ROOT", shapes, "OUTPUT_DIR", tmp_path / "run", *NO_PIXELS, "SOLVER.MAX_ITER", 0, *typed]
    assert f"{named} has no effect" in sgg("train", "--skip-test", "--config-file", tmp_path / "mine.yaml", *settings)
