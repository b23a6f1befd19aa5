"""Scene-Graph-Benchmark's training, through `sgg train`: five updates, whole schedules, and the spread of new weights.

training/README.md describes the recordings, and gives the tolerances.
"""

import importlib.util
from collections import defaultdict
from types import SimpleNamespace

import pytest
import torch
from helpers import REFERENCE, read, sgg, weights, write
from miniatures import NARROW
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from maskrcnn_benchmark.assembly.loader import new_model
from maskrcnn_benchmark.common.devices import Runtime
from maskrcnn_benchmark.compat.head_tensor_names import head_renames
from maskrcnn_benchmark.compat.tensor_names import complete_translation, upstream_weights
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.loading import load_config, with_values
from maskrcnn_benchmark.data.loader import TrainingBatches
from maskrcnn_benchmark.engine import training
from maskrcnn_benchmark.engine.optimisation import Optimiser
from maskrcnn_benchmark.engine.state import TrainingState
from maskrcnn_benchmark.modeling.heads.shared import tree_lstm
from maskrcnn_benchmark.modeling.models.two_stage import making
from maskrcnn_benchmark.modeling.perception.faster_rcnn import box_operators
from maskrcnn_benchmark.modeling.relation.sampling import TrainingPairs
from maskrcnn_benchmark.structures.statistics import DatasetStats
from maskrcnn_benchmark.structures.vg150 import VG150

TRAINING = REFERENCE / "training"
CASES = {case["name"]: case for case in read(TRAINING / "cases.json")}
SCHEDULES = read(TRAINING / "schedules.json")
INITIAL = read(TRAINING / "initial.json")
CPU = Runtime(torch.device("cpu"), torch.float32)
LOSS_NAMES = {
    "loss_classifier": "classes", "loss_box_reg": "boxes", "loss_objectness": "objectness",
    "loss_rpn_box_reg": "proposal_boxes", "loss_rel": "predicates", "loss_refine_obj": "objects", "binary_loss": "tree",
    "auxiliary_ctx": "context_branch", "auxiliary_vis": "visual_branch", "auxiliary_frq": "prior_branch",
}  # fmt: skip


def upstream_config(case):
    return REFERENCE / "models/configs" / case["config"].replace(".yaml", ".json")


def config_of(file, overrides):
    return load_config(file, [str(word) for word in overrides])


def our_name(name, cfg):
    """None for a tensor that we do not have, since nothing reads it."""
    head = schema.HEAD.part(cfg)
    renamed = upstream_weights({name: torch.zeros(()), "roi_heads.attribute.": torch.zeros(())})
    return next(iter(complete_translation(renamed, head_renames(head.name, head.options), {})), None)


def starting_weights(case):
    spec = importlib.util.spec_from_file_location("weights", REFERENCE / "models/weights.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    manifest = {}
    for name in case["manifests"]:
        manifest |= read(TRAINING / name)
    return {name: torch.from_numpy(array) for name, array in module.build_weights(manifest, case["salt"]).items()}


@pytest.fixture
def watched(monkeypatch):
    """Records the first weights and gradients, the optimiser's groups, and what each image is trained on."""
    seen = SimpleNamespace(start=None, gradients=None, groups={}, counts=defaultdict(list))
    backward, sample_matches, choose_pairs = Optimiser.backward, box_operators.sample_matches, TrainingPairs.__call__

    def watched_backward(optimiser, loss):
        norm = backward(optimiser, loss)
        if seen.start is None:
            unclipped = max(1, norm.item() / optimiser.max_norm) if optimiser.max_norm else 1
            tensors = optimiser.parameters
            seen.start = {name: tensor.detach().clone() for name, tensor in tensors.items()}
            seen.gradients = {n: t.grad.norm().item() * unclipped for n, t in tensors.items() if t.grad is not None}
            seen.base_rate, seen.groups = optimiser.base_rate, groups_by_name(optimiser)
        return norm

    def watched_matches(matches, budget, *arguments):
        drawn = sample_matches(matches, budget, *arguments)
        kind = "anchors" if budget == 20_000 else "proposals"
        seen.counts[f"positive_{kind}"].append([len(positive) for positive, _ in drawn])
        seen.counts[f"negative_{kind}"].append([len(negative) for _, negative in drawn])
        return drawn

    def watched_pairs(self, batch, objects):
        pairs = choose_pairs(self, batch, objects)
        for name, related_name, rows in (("objects", "matched_objects", objects), ("pairs", "related_pairs", pairs)):
            seen.counts[name].append(list(rows.segments.counts))
            by_image = rows.targets.split(rows.segments.counts)
            seen.counts[related_name].append([int(targets.count_nonzero()) for targets in by_image])
        return pairs

    monkeypatch.setattr(Optimiser, "backward", watched_backward)
    monkeypatch.setattr(box_operators, "sample_matches", watched_matches)
    monkeypatch.setattr(TrainingPairs, "__call__", watched_pairs)
    # As in the recording: VCTree hands down its likeliest label, and the synthetic FREQ table stays.
    monkeypatch.setattr(tree_lstm, "_sample", lambda logits, draws: logits.argmax(1))
    monkeypatch.setattr(making, "recount", lambda model: None)
    return seen


def groups_by_name(optimiser):
    group_of = {tensor: group for group in optimiser.optimiser.param_groups for tensor in group["params"]}
    return {name: group_of[tensor] for name, tensor in optimiser.parameters.items()}


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("name", CASES)
def test_five_updates(name, device, watched, tmp_path):
    case, run = CASES[name], tmp_path / "run"
    expected = read(TRAINING / case["file"])
    images = read(TRAINING / "images.json")
    records = [{**image, "id": image["name"], "file": str(TRAINING / image["file"])} for image in images]
    data = write(tmp_path / "two.json", {**VG150.as_json(), "images": records})
    torch.save({"model": starting_weights(case)}, tmp_path / "start.pth")
    sgg(
        *("train", "--skip-test", "--config-file", upstream_config(case), *case["overrides"], "OUTPUT_DIR", run),
        *("DATASETS.TRAIN", data, "MODEL.WEIGHT", tmp_path / "start.pth", "GLOVE_DIR", "", "MODEL.DEVICE", device),
        *("INPUT.HORIZONTAL_FLIP_PROB_TRAIN", 0, "DATALOADER.NUM_WORKERS", 0, "SOLVER.LOG_PERIOD", 1),
    )

    curves = EventAccumulator(str(run)).Reload()
    ours = {tag.removeprefix("train/"): [e.value for e in curves.Scalars(tag)] for tag in curves.Tags()["scalars"]}
    for number, step in enumerate(expected["steps"]):
        losses = {LOSS_NAMES[loss]: value for loss, value in step["losses"].items() if value}
        losses["loss"] = sum(losses.values())
        assert {loss: ours[loss][number] for loss in losses} == pytest.approx(losses, abs=3e-4)
        assert ours["gradient_norm"][number] == pytest.approx(step["gradient_norm"], rel=1e-3)
        assert ours["learning_rate"][number] / watched.base_rate == pytest.approx(step["rate_factor"], rel=1e-6)
        for counted, by_image in step["counts"].items():  # the two images come in either order
            assert sorted(watched.counts[counted][number]) == sorted(by_image)

    cfg, end = config_of(upstream_config(case), case["overrides"]), weights(run)
    trained = {our_name(theirs, cfg): (theirs, facts) for theirs, facts in expected["parameters"].items()}
    trained = {ours: both for ours, both in trained.items() if both[1]["first_gradient"] is not None}
    assert watched.gradients.keys() == trained.keys()
    for tensor, (theirs, facts) in trained.items():
        group, tolerance = watched.groups[tensor], 2e-2 if "rect_conv" in theirs else 5e-3
        assert watched.base_rate * group["factor"] == pytest.approx(facts["rate"]), theirs
        assert group["weight_decay"] == facts["weight_decay"], theirs
        change = (end[tensor].cpu() - watched.start[tensor].cpu()).norm().item()
        assert abs(change - facts["change"]) <= tolerance * facts["change"] + 1e-6, theirs
        gradient = facts["first_gradient"]
        assert abs(watched.gradients[tensor] - gradient) <= tolerance * gradient + 1e-5, theirs
    assert not {our_name(theirs, cfg) for theirs in expected["frozen"]} & watched.start.keys()


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_whole_schedule(name, shapes, monkeypatch, tmp_path):
    """The real loop, optimiser and schedule. A step computes nothing, and validation gives the recorded values."""
    case = SCHEDULES[name]
    results = iter(case["validation"])
    factors, applied = [], {}

    def empty_step(state, *_):
        state.step += 1
        factors.append(state.schedule.factor(state.step - 1))
        if state.step in case["steps"]:
            state.optimiser.step(factors[-1])
            applied[state.step] = {name: dict(group) for name, group in groups_by_name(state.optimiser).items()}
        return training.StepResult({}, 0.0, 0.0, must_stop=False)

    monkeypatch.setattr(training, "take_step", empty_step)
    monkeypatch.setattr(training, "_validate", lambda *_: next(results, 0.0))
    monkeypatch.setattr(TrainingState, "save", lambda *_: None)
    monkeypatch.setattr(TrainingBatches, "load", lambda self, steps, *_: (None for _ in steps))
    sgg(
        *("train", "--skip-test", "--config-file", upstream_config(case), *case["overrides"], *NARROW),
        *("OUTPUT_DIR", tmp_path, "MODEL.WEIGHT", "", "MODEL.PRETRAINED_DETECTOR_CKPT", "", "GLOVE_DIR", ""),
        *("DATASETS.ROOT", shapes, "DATASETS.TRAIN", "shapes/train.json", "DATASETS.VAL", "shapes/val.json"),
        *("SOLVER.PRE_VAL", False, "SOLVER.LOG_PERIOD", 10**6, "MODEL.DEVICE", "cpu"),
    )

    assert len(factors) == case["last_step"]
    lower = [step for step in range(2, len(factors) + 1) if factors[step - 1] < factors[step - 2]]
    assert lower == case["first_steps_at_a_lower_rate"]
    cfg = config_of(upstream_config(case), case["overrides"])
    for theirs, facts in case["groups"].items():
        groups = [applied[step][our_name(theirs, cfg)] for step in case["steps"]]
        assert [group["lr"] for group in groups] == pytest.approx(facts["rates"], rel=1e-6), theirs
        assert groups[0]["weight_decay"] == facts["weight_decay"], theirs


@pytest.mark.parametrize("name", INITIAL)
def test_the_spread_of_new_weights(name):
    case = CASES[name]
    cfg = config_of(upstream_config(case), [*case["overrides"], "MODEL.WEIGHT", "", "GLOVE_DIR", ""])
    if name == "imp_predcls":  # its object classifier was recorded too, which we build only where it is used
        cfg = with_values(cfg, {"MODEL.ROI_RELATION_HEAD.USE_GT_OBJECT_LABEL": False})
    models = []
    for seed in range(16):  # twice the recording's, so that little of the tolerance goes to our own chance
        torch.manual_seed(seed)
        models.append(new_model(cfg, DatasetStats.unknown(VG150), CPU).weights())

    gate_biases = defaultdict(lambda: [0.0, 0.0])  # of each cell of VCTree, of which only the sum matters
    for theirs, facts in INITIAL[name].items():
        tensor = our_name(theirs, cfg)
        values = torch.cat([model[tensor].flatten() for model in models])
        if ".iof" in theirs and theirs.endswith(".bias"):
            sums = gate_biases[theirs.partition(".iof")[0]]
            sums[0], sums[1] = sums[0] + values.mean().item(), sums[1] + facts["mean"]
            continue
        allowed = 4 / (8 * models[0][tensor].numel()) ** 0.5 * facts["std"] + 1e-5  # the recording has five decimals
        assert values.mean().item() == pytest.approx(facts["mean"], abs=allowed), theirs
        assert values.std(correction=0).item() == pytest.approx(facts["std"], abs=allowed), theirs
    for cell, (ours, theirs) in gate_biases.items():
        assert ours == pytest.approx(theirs, abs=1e-4), cell
