"""Upstream's outputs at full width, through `sgg predict`, from a checkpoint and a config in upstream's layout."""

import gc
import importlib.util
import re
from collections import OrderedDict, namedtuple
from functools import cache

import numpy as np
import pytest
import torch
from helpers import REFERENCE, read, sgg, write

from maskrcnn_benchmark.assembly.loader import load_model
from maskrcnn_benchmark.inference import prediction
from maskrcnn_benchmark.modeling.heads.shared.trees import Forest
from maskrcnn_benchmark.structures.vg150 import VG150

MODELS = REFERENCE / "models"
CASES = sorted(read(MODELS / "cases.json"), key=lambda case: case["manifests"])
IMAGES = {image["name"]: image for image in read(MODELS / "images.json")}
FEATURES, BOXES, LOGITS, PROBABILITIES = 1e-3, 2e-2, 5e-3, 1e-3
WATCHED = (
    r"perception\.(backbone|backbone\.fpn|rpn|box_head)"
    r"|relation_model(\.(object_features|union_features|head\.context|head\.estimators\.\d))?"
)
Call = namedtuple("Call", ["module", "inputs", "output"])

pytestmark = pytest.mark.xdist_group("full_width")


def close(ours, theirs, tolerance):
    np.testing.assert_allclose(
        np.asarray(ours.cpu() if torch.is_tensor(ours) else ours), theirs, atol=tolerance, rtol=0
    )


def upstream_state(manifest, salt):
    spec = importlib.util.spec_from_file_location("weights", MODELS / "weights.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return {
        name: torch.from_numpy(array) for name, array in module.build_weights(read(MODELS / manifest), salt).items()
    }


@pytest.fixture(scope="module")
def checkpoint_of(tmp_path_factory):
    """One file at a time, since each is 1.4 GB."""
    path, written = tmp_path_factory.mktemp("upstream") / "model_final.pth", []
    shared = cache(upstream_state)

    def checkpoint(case):
        if written != case["manifests"]:
            state = OrderedDict()
            for manifest in case["manifests"]:
                build = shared if "detector" in manifest or "extractors" in manifest else upstream_state
                state.update((f"module.{name}", tensor) for name, tensor in build(manifest, case["salt"]).items())
            path.unlink(missing_ok=True)
            torch.save({"model": state, "optimizer": {}, "iteration": 7}, path)
            written[:] = case["manifests"]
        return path

    yield checkpoint
    shared.cache_clear()
    path.unlink(missing_ok=True)


@pytest.fixture
def calls(monkeypatch):
    """Gives the calls of a module of the loaded model, by its path. A path that the model lacks is an error."""
    recorded = {}

    def load_and_watch(*arguments):
        model = load_model(*arguments)
        for path, module in model.named_modules():
            if re.fullmatch(WATCHED, path):
                recorded[path] = []
                module.register_forward_hook(lambda *call, path=path: recorded[path].append(Call(*call)))
        return model

    monkeypatch.setattr(prediction, "load_model", load_and_watch)
    yield recorded
    recorded.clear()  # the calls and the hooks hold each other, and with them gigabytes of weights
    gc.collect()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_case(case, device, checkpoint_of, calls, tmp_path):
    records = [{**IMAGES[name], "id": name, "file": str(MODELS / IMAGES[name]["file"])} for name in case["images"]]
    dataset = {**VG150.as_json(), "images": records}
    sgg(
        *("predict", "--no-pictures", "--top-k", 10_000, "--weights", checkpoint_of(case)),
        *("--input", write(tmp_path / "images.json", dataset), "--output", tmp_path),
        *("--config-file", MODELS / "configs" / case["config"].replace(".yaml", ".json"), *case["overrides"]),
        *("TEST.IMS_PER_BATCH", 1, "DATALOADER.NUM_WORKERS", 0, "MODEL.DEVICE", device),
    )
    predictions, arrays = read(tmp_path / "predictions.json"), np.load(MODELS / case["file"])
    for number, name in enumerate(case["images"]):
        expected = {key.partition(".")[2]: arrays[key] for key in arrays if key.startswith(f"{name}.")}
        ours = predictions[name]
        height, width = expected["image_size"]
        scale = np.tile([width / IMAGES[name]["width"], height / IMAGES[name]["height"]], 2)
        assert ours["bbox_labels"] == expected["pred_labels"].tolist()
        close(np.array(ours["bbox"]) * scale, expected["boxes"], BOXES)
        close(ours["bbox_scores"], expected["pred_scores"], PROBABILITIES)
        if "rel_logits" in expected:
            check_ranking(ours, expected)
            check_relation_model(calls, number, expected, skips_unions="tde" in case["name"])
        else:
            check_detector(calls, number, expected)


def check_ranking(ours, expected):
    row_of = {tuple(pair): row for row, pair in enumerate(ours["rel_pairs"])}
    rows = [row_of[tuple(pair)] for pair in expected["rel_pair_idxs"].tolist()]
    assert sorted(rows) == list(range(len(ours["rel_pairs"])))
    close(np.array(ours["rel_all_scores"])[rows], expected["pred_rel_scores"], PROBABILITIES)
    assert np.array(ours["rel_labels"])[rows].tolist() == expected["pred_rel_labels"].tolist()
    triplet_scores = np.array(ours["bbox_scores"])[ours["rel_pairs"]].prod(1) * ours["rel_scores"]
    assert (np.diff(triplet_scores) <= 0).all()


def check_relation_model(calls, number, expected, skips_unions):
    output = calls["relation_model"][number].output
    pairs = torch.stack([output.pairs.subjects, output.pairs.objects], 1).tolist()
    theirs = expected["candidate_pairs"].tolist() if "candidate_pairs" in expected else pairs
    rows = [pairs.index(pair) for pair in theirs]
    close(output.objects.boxes, expected["input_boxes"], BOXES)
    close(calls["relation_model.object_features"][number].output[:, ::128], expected["roi_features_sample"], FEATURES)
    if skips_unions:
        assert not calls["relation_model.union_features"]
    else:
        unions = calls["relation_model.union_features"][number].output
        close(unions[rows, ::512], expected["union_features_sample"], FEATURES)
    close(output.relations.predicate_logits[rows], expected["rel_logits"], LOGITS)
    close(output.head.object_logits, expected["obj_logits"], LOGITS)
    if "detector_labels" in expected:
        assert output.objects.labels.tolist() == expected["detector_labels"].tolist()
        close(output.objects.scores, expected["detector_scores"], PROBABILITIES)
    if "context_labels" in expected:
        assert output.head.labels.tolist() == expected["context_labels"].tolist()
    if "tree_root" in expected:
        root, children = tree_of(calls["relation_model.head.context"][number].output.layout)
        assert (root, children) == (expected["tree_root"].item(), expected["tree_children"].tolist())
    if "relness" in expected:
        stages = [calls[f"relation_model.head.estimators.{stage}"][number].output for stage in range(3)]
        ranked = [pairs.index(pair) for pair in expected["rel_pair_idxs"].tolist()]
        close(torch.cat([overall.sigmoid() for _, overall in stages], 1)[ranked], expected["relness"], PROBABILITIES)


def tree_of(forest: Forest):
    object_at = torch.tensor([*forest.rows.tolist(), -1])
    return object_at[0].item(), object_at[forest.upward.sources[forest.positions].cpu()].tolist()


@torch.no_grad()
def check_detector(calls, number, expected):
    backbone, ([pixels],), pyramid = calls["perception.backbone"][number]
    device = pyramid.cells.device
    padded = backbone.prepare(pixels, device).permute(2, 0, 1)
    assert list(padded.shape) == expected["input_shape"].tolist()[-3:]
    close(padded[:, ::7, ::7], expected["input_sample"], 1e-4)
    np.testing.assert_allclose(padded.double().sum((1, 2)).cpu(), expected["input_sum"], rtol=1e-6)
    [stages] = calls["perception.backbone.fpn"][number].inputs
    assert len(stages) == 4
    for level, stage in enumerate(stages.values(), 2):
        close(stage[0, :: stage.shape[1] // 16, ::3, ::3], expected[f"c{level}_sample"], FEATURES)
    maps = pyramid.maps(0)
    for level, features in enumerate([*maps, maps[-1][..., ::2, ::2]], 2):
        close(features[0, ::16, ::3, ::3], expected[f"p{level}_sample"], FEATURES)

    rpn, _, [anchors] = calls["perception.rpn"][number]
    sizes = torch.tensor([expected["image_size"][::-1].tolist()], device=device)
    proposals = rpn.propose([anchors], sizes, for_training=False)
    boxes, scores = proposals.boxes.cpu().numpy(), proposals.scores.cpu().numpy()
    nearest = np.abs(expected["proposal_boxes"][:, None] - boxes).max(2).argmin(1)
    assert len(boxes) == len(nearest)
    close(boxes[nearest], expected["proposal_boxes"], BOXES)
    close(scores[nearest], expected["proposal_scores"], PROBABILITIES)

    given = torch.from_numpy(expected["gt_boxes"]).to(device)
    logits, deltas = calls["perception.box_head"][number].module.forward(
        pyramid, given, torch.zeros(len(given), dtype=int, device=device)
    )
    close(logits, expected["gt_class_logits"], LOGITS)
    close(deltas, expected["gt_box_deltas"], LOGITS)
