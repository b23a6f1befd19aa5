"""What a method may touch: the docs' examples of it, the built-in methods on it, and a plug-in's mistakes."""

import re
import shutil
from dataclasses import replace

import pytest
import torch
from figures import TWO_STEPS, training_figures
from helpers import (
    DETECTIONS,
    NO_PIXELS,
    TASKS,
    identical,
    logged,
    metrics,
    photos,
    refusal,
    sgg,
    tiny,
    torchrun,
    weights,
    words,
    write,
)
from models import built, check_step, training_output
from plugin_examples import EXAMPLES, forget_plugins
from safetensors.torch import load_file

from maskrcnn_benchmark.extend import HEADS, LOSSES, Detections, RelationLoss

pytest_plugins = ["figures"]

GCL = ["RH.LOSS.NAME", "gcl"]


@pytest.fixture(autouse=True)
def clean_registries(monkeypatch):
    forget_plugins(monkeypatch)


@pytest.fixture
def self_training(tmp_path):
    shutil.copy(EXAMPLES / "self_training.py", tmp_path)
    plugin = ["PLUGINS", tmp_path / "self_training.py", "RH.LOSS.NAME", "self_training"]
    return [*plugin, "RH.LOSS.SELF_TRAINING.THRESHOLD", 0, "RH.LOSS.SELF_TRAINING.DECAY", 0.75]


@pytest.fixture
def cosine(tmp_path):
    shutil.copy(EXAMPLES / "cosine_loss.py", tmp_path)
    return ["PLUGINS", tmp_path / "cosine_loss.py", "RH.LOSS.NAME", "cosine"]


def test_the_self_training_example_imports_only_the_public_names():
    source = (EXAMPLES / "self_training.py").read_text()
    assert re.findall(r"maskrcnn_benchmark\S*", source) == ["maskrcnn_benchmark.extend"]


def with_a_duplicate(sample):
    """The drawn shapes never overlap, but two detections of one do."""
    found = sample.detections
    rows = [0, *range(len(found.labels))]
    return replace(sample, detections=Detections(found.boxes[rows], found.labels[rows], found.scores[rows]))


@pytest.mark.parametrize("head", list(HEADS))
@pytest.mark.parametrize("example", ["self_training", "cosine"])
def test_the_examples_with_every_head(shapes, head, example, assert_as_expected, request):
    settings = [*request.getfixturevalue(example), "RH.PREDICTOR", head, *TASKS["sgdet"], *DETECTIONS]
    model, batch, _ = built(shapes, *settings)
    batch = replace(batch, samples=tuple(map(with_a_duplicate, batch.samples)))
    for parameter in model.trainable_parameters().values():
        parameter.detach().mul_(0.5)  # a student that is certain of its teacher's labels would have a loss of 0
    check_step(model, batch)
    losses = model.losses(batch)
    model.objective.loss.after_step(1)
    if example == "cosine":
        assert losses["noisy"] > 0
    else:
        assert losses["annotated"] > 0 and (losses["pseudo_labels"] > 0 or head == "DT2Predictor")  # no background
    assert_as_expected({name: loss.item() for name, loss in losses.items()})


def test_the_teacher_is_a_moving_average_that_is_saved_and_not_exported(shapes, self_training, tmp_path, monkeypatch):
    run = tiny(shapes, tmp_path / "run", *NO_PIXELS, *self_training, "SOLVER.LOG_PERIOD", 1, "SOLVER.MAX_ITER", 4)
    sgg("train", *run, "SOLVER.CHECKPOINT_PERIOD", 1, "SOLVER.KEEP_CHECKPOINTS", 0)
    assert len(logged(tmp_path / "run", "train/annotated")) == 4
    assert len(logged(tmp_path / "run", "train/pseudo_labels")) == 3

    name = "head.classifier.weight"
    before, after = (torch.load(tmp_path / "run" / file) for file in ("model_0000003.pth", "model_final.pth"))
    old, new = (saved["training"]["loss"][f"teacher.copy.{name}"] for saved in (before, after))
    torch.testing.assert_close(new, 0.75 * old + 0.25 * after["model"][name])
    assert not torch.equal(new, after["model"][name])

    forget_plugins(monkeypatch)
    sgg("export", "--weights", tmp_path / "run", "--output", tmp_path / "model")
    exported = load_file(tmp_path / "model/model.safetensors")
    assert [name for name in exported if "teacher" in name] == []
    assert sum(tensor.shape == new.shape for tensor in exported.values()) == 1


def test_a_losss_classifier_is_tested_exported_and_needed(shapes, cosine, tmp_path, monkeypatch):
    run = tiny(shapes, tmp_path / "run", *NO_PIXELS, *cosine)
    sgg("train", *run)
    assert weights(tmp_path / "run")["loss_classifier.directions"].shape[1] == 16
    sgg("export", "--weights", tmp_path / "run", "--output", tmp_path / "model", *cosine[:2])
    test = ["test", *tiny(shapes, tmp_path / "tested", *NO_PIXELS, "MODEL.WEIGHT", tmp_path / "model")]
    sgg(*test, *cosine[:2])
    assert metrics(tmp_path / "tested") == metrics(tmp_path / "run")
    forget_plugins(monkeypatch)
    assert "the classifier of its loss cosine; name the file that defines it in PLUGINS" in refusal(*test)


def test_a_loss_sees_its_own_pairs_and_can_run_the_model_again(shapes):
    seen = {}

    @LOSSES.register("spy")
    class Spy(RelationLoss):
        def __init__(self, stats, model):
            super().__init__()
            self.model = model
            self.head = model.head

        def forward(self, output, targets):
            seen.update(output=output, targets=targets, again=self.model(output))
            seen["blind"] = self.model(output, edit_unions=torch.zeros_like)
            return output.predicate_logits.mean()

    model, batch, _ = built(shapes, "RH.LOSS.NAME", "spy", "RH.CONTEXT_DROPOUT_RATE", 0)
    first, *others = batch.samples
    relations = first.relations.copy()
    relations[0, 2] = -1  # as a sampler ignores one
    batch = replace(batch, samples=(replace(first, relations=relations), *others))
    model.losses(replace(batch, step=7))

    assert not any(name.startswith("loss.") for name in model.trainable_parameters())  # or it would update twice
    output, targets = seen["output"], seen["targets"]
    assert targets.step == 7 and model.objective.loss.model.pair_dim == output.pair_features.shape[1] == 16
    ends = output.pairs.within_images(output.objects).tolist()
    found = {(image, *pair): label for image, pair, label in zip(
        output.pairs.segments.image.tolist(), ends, targets.predicates.tolist(), strict=True
    ) if label}  # fmt: skip
    assert (
        found.items()
        <= {
            (image, subject, object_): predicate
            for image, sample in enumerate(batch.samples)
            for subject, object_, predicate in sample.relations.tolist()
            if predicate > 0
        }.items()
    )
    assert found and (0, *relations[0, :2]) not in found
    assert output.objects.boxes[: len(first.boxes)].tolist() == first.boxes.tolist()
    assert seen["again"].predicate_logits.shape == output.predicate_logits.shape
    assert seen["again"].pair_features.any() and not seen["blind"].pair_features.any()  # MOTIFS multiplies by them


def test_the_scene_map_of_a_model_without_maps(shapes):
    model, batch, _ = built(shapes, *NO_PIXELS)
    scene = training_output(model, batch).scene
    boxes = scene.objects.boxes.new_tensor([0, 0, 63, 63]).repeat(len(scene.objects), 1)  # the top left quarter
    painted = replace(scene, objects=replace(scene.objects, boxes=boxes)).scene_map(2)
    count = scene.objects.segments.counts[0]
    torch.testing.assert_close(painted[0, :, 0, 0], scene.object_features[:count].mean(0))
    assert not painted[:, :, 1].any() and not painted[:, :, :, 1].any()


@pytest.mark.parametrize("head", ["SHAPredictor", "SquatPredictor", "DRMPredictor", "REACTPlusPlusPredictor"])
@pytest.mark.parametrize("tokens", [False, True])
def test_the_recent_heads_on_a_hub_detector(shapes, fixed_hub, head, tokens, assert_as_expected, tmp_path):
    narrow = ["RH.CONTEXT_HIDDEN_DIM", 8, "RH.CONTEXT_POOLING_DIM", 16, "MODEL.HUB_DETECTOR.TOKENS", tokens]
    views = ["INPUT.VIEWS", 2, "INPUT.AUGMENTATION", "strong"] if head == "DRMPredictor" else []
    sgg("train", *photos(shapes, fixed_hub, tmp_path, "RH.PREDICTOR", head, *narrow, *views, *TWO_STEPS))
    assert_as_expected(training_figures(tmp_path))


def test_a_run_can_go_from_one_kind_of_classifier_to_the_other(shapes, tmp_path):
    sgg("train", *tiny(shapes, tmp_path / "gcl", *NO_PIXELS, *GCL))
    plain = tiny(shapes, tmp_path / "plain", *NO_PIXELS, "MODEL.WEIGHT", tmp_path / "gcl", "SOLVER.MAX_ITER", 0)
    assert "The last layer starts anew" in sgg("train", *plain)
    assert not any(name.startswith("loss_classifier") for name in weights(tmp_path / "plain"))
    for start, is_kept in (("plain", False), ("gcl", True)):
        more = ["MODEL.WEIGHT", tmp_path / start, "SOLVER.MAX_ITER", 0]
        sgg("train", *tiny(shapes, tmp_path / f"from_{start}", *NO_PIXELS, *GCL, *more))
        assert (metrics(tmp_path / f"from_{start}") == metrics(tmp_path / "gcl")) == is_kept


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ([*GCL, "RH.PRIOR_FUSION", "smoothed"], "PRIOR_FUSION must be sum"),
        ([*GCL, "RH.STAGES.NAME", "acbs"], "classifier of gcl untrained"),
        ([*GCL, "RH.PREDICTOR", "CausalAnalysisPredictor", "RH.CAUSAL.EFFECT_TYPE", "TDE"], "the loss gcl replaces"),
        (["RH.STAGES.NAME", "drm"], "retrains the classifiers of DRMPredictor"),
        (["RH.STAGES.NAME", "drm", "RH.PREDICTOR", "DRMPredictor", "RH.LOSS.NAME", "eicr"], "a loss of its own"),
    ],
)
def test_combinations_that_would_do_nothing_are_refused(shapes, tmp_path, settings, cause):
    assert cause in refusal("train", *tiny(shapes, tmp_path, *settings))


UNEVEN = """
import torch
from torch import nn
from torch.nn import functional as F
from maskrcnn_benchmark.extend import LOSSES, RelationLoss

@LOSSES.register("uneven")
class Uneven(RelationLoss):
    def __init__(self, stats, model):
        super().__init__()
        self.sometimes = nn.Linear(model.pair_dim, 1)
        self.never = nn.Linear(1, 1)

    def forward(self, output, targets):
        losses = {"main": F.cross_entropy(output.predicate_logits, targets.predicates)}
        if targets.step % 2 == torch.distributed.get_rank():
            losses["extra"] = self.sometimes(output.pair_features).square().mean()
        return losses
"""


def test_recent_methods_train_on_two_processes_and_resume_exactly(shapes, self_training, tmp_path):
    """Two launches run them all, since starting is what takes time."""
    (tmp_path / "uneven.py").write_text(UNEVEN)
    drm = ["RH.PREDICTOR", "DRMPredictor", "INPUT.VIEWS", 2, "INPUT.AUGMENTATION", "strong"]
    runs = {
        "sha_gcl": ["RH.PREDICTOR", "SHAPredictor", *GCL, *TASKS["sgcls"]],
        "squat_eicr": ["RH.PREDICTOR", "SquatPredictor", "RH.SQUAT.PRETRAIN_ITERS", 3, "RH.LOSS.NAME", "eicr"],
        "react": ["RH.PREDICTOR", "REACTPlusPlusPredictor", "RH.LOSS.NAME", "react", *TASKS["sgdet"], *DETECTIONS],
        "drm": [*drm, "RH.PAIR_PREDICATE", "rarest", "RH.STAGES.NAME", "drm", "RH.STAGES.DRM.DONOR_EXAMPLES", 2],
        "teacher": self_training,
        "uneven": ["PLUGINS", tmp_path / "uneven.py", "RH.LOSS.NAME", "uneven"],
    }
    shared = ["SOLVER.MAX_ITER", 5, "SOLVER.CHECKPOINT_PERIOD", 2, "SOLVER.LOG_PERIOD", 1, "DATASETS.TEST", "[]"]
    for kind in ("whole", "resumed"):
        listed = [words(*tiny(shapes, tmp_path / kind / name, *shared, *more)[1:]) for name, more in runs.items()]
        if kind == "resumed":
            for name in runs:
                (tmp_path / kind / name).mkdir(parents=True)
                shutil.copy(tmp_path / "whole" / name / "model_0000002.pth", tmp_path / kind / name)
        launched = torchrun(2, "tests/support/train_several.py", write(tmp_path / "runs.json", listed))
        assert "Warning" not in launched.stderr
    for name in runs:
        assert list(logged(tmp_path / "resumed" / name, "train/loss")) == [3, 4, 5]
        identical(tmp_path / "whole" / name, tmp_path / "resumed" / name)
    assert logged(tmp_path / "whole/uneven", "train/extra")[5] > 0

    first, final = weights(tmp_path / "whole/drm/stages/cross_entropy"), weights(tmp_path / "whole/drm")
    changed = {name for name in first if not torch.equal(first[name], final[name])}
    assert changed == {name for name in first if "_branch.classifier." in name}


def plugin(kind, base, body, settings):
    header = "import torch\nfrom dataclasses import replace\nfrom maskrcnn_benchmark.extend import *\n"
    return f'{header}@{kind}.register("mine")\nclass Mine({base}):\n' + body, settings


def loss_returning(value):
    body = f" def forward(self, output, targets):\n  z = output.predicate_logits\n  return {value}"
    return plugin("LOSSES", "RelationLoss", body, ["RH.LOSS.NAME", "mine"])


def head_returning(value, *settings):
    body = (
        " def __init__(self, spec):\n  super().__init__()\n  self.map = torch.nn.Linear(24, spec.num_predicates)\n"
        " def forward(self, scene):\n  u, objects = scene.union_features, scene.objects\n"
        f"  out = HeadOutput(self.map(u), u, objects.logits, objects.labels)\n  return {value}"
    )
    return plugin("HEADS", "RelationHead", body, ["RH.PREDICTOR", "mine", *settings])


def scorer_returning(value):
    body = f" def forward(self, output):\n  z = output.predicate_logits\n  return {value}"
    return plugin("SCORERS", "Scorer", body, ["TEST.RELATION.SCORER.NAME", "mine"])


def sampler_with(method):
    return plugin("SAMPLERS", "Sampler", f" def {method}", ["RH.SAMPLER.NAME", "mine"])


def stage_returning(value):
    body = f" def prepare(self, workshop):\n  relations = workshop.split.relations\n  return {value}"
    return plugin("STAGED_METHODS", "StagedMethod", body, ["RH.STAGES.NAME", "mine"])


def perception_returning(value):
    body = (
        " def __init__(self, spec):\n  super().__init__(spec)\n  self.map_channels, self.map_scales = 3, (1.0,)\n"
        " def feature_maps(self, batch):\n  maps = [[sample.pixels / 255] for sample in batch.samples]\n"
        f"  return {value}"
    )
    return plugin("PERCEPTIONS", "Perception", body, ["MODEL.PERCEPTION.NAME", "mine"])


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (loss_returning("z.sum(1)"), "the loss mine: Mine.forward must return a scalar tensor, or a dict of them"),
        (loss_returning("z.mean().item()"), "must return a scalar tensor"),
        (loss_returning("None"), "by name, not None"),
        (loss_returning("{'a': z.mean(), 'b': z}"), "`b` as a float scalar tensor, not a tensor of shape"),
        (loss_returning("z.mean().detach()"), "a loss that has a gradient"),
        (loss_returning("{'loss': z.mean()}"), "the loss mine returns a loss named 'loss'"),
        (head_returning("out.logits"), "the head mine: Mine.forward must return a HeadOutput, not a tensor"),
        (head_returning("replace(out, logits=out.logits[:, 1:])"), "`logits` as a float tensor of shape [P, R]"),
        (head_returning("replace(out, pair_features=objects.boxes)"), "`pair_features` as a float tensor of shape [P,"),
        (head_returning("replace(out, labels=objects.logits)"), "`labels` as an int64 tensor of shape [N]"),
        (head_returning("replace(out, losses={'aux': u})"), "`aux` as a float scalar"),
        (head_returning("replace(out, losses={'predicates': u.mean()})"), "the head mine returns a loss named"),
        (head_returning("out", "RH.LOSS.NAME", "scr"), "unless it sets embeds_labels = False"),
        (scorer_returning("z.softmax(1)[:, 1:]"), "the scorer mine: Mine.forward must return a float tensor of shape"),
        (scorer_returning("z.log_softmax(1)"), "scores of 0 or more"),
        (sampler_with("repeats(self, record): return 1.5"), "the sampler mine: Mine.repeats must return a whole"),
        (sampler_with("repeats(self, record): return 0"), "1 or more for some image"),
        (sampler_with("thin(self, record, rng): return record.relations"), "Mine.thin must return the record"),
        (sampler_with("thin(self, record, rng): return replace(record, relations=record.relations + 99)"), "[M, 3]"),
        (stage_returning("relations"), "the staged method mine: Mine.prepare must return a FinalStage"),
        (stage_returning("FinalStage(relations.rows)"), "in the form of `workshop.split.relations`"),
        (perception_returning("maps"), "the perception mine: Mine.feature_maps must return a Pyramid, not a list"),
        (perception_returning("Pyramid([[m[0].permute(2, 0, 1)] for m in maps], (1.0,))"), "with 3 channels"),
        (plugin("LOSSES", "torch.nn.Module", " pass", []), "the loss 'mine' must be a subclass of RelationLoss"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_a_part_that_returns_the_wrong_thing_is_named(shapes, tmp_path, source, expected):
    text, settings = source
    (tmp_path / "mine.py").write_text(text)
    run = tiny(shapes, tmp_path / "run", *NO_PIXELS, "PLUGINS", tmp_path / "mine.py", *settings)
    assert expected in refusal("train", *run)
