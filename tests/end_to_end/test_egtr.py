"""EGTR through the commands, on a small new Deformable DETR and on tiny random detectors of each family."""

import math
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
import transformers
from helpers import (
    TRAIN,
    edited,
    identical,
    logged,
    metrics,
    read,
    refusal,
    rows,
    run_sweeps_in_this_process,
    sgg,
    torchrun,
    weights,
)
from models import built, check_step, predicted, with_boxes
from onnx_runs import run_onnx
from PIL import Image
from tiny_hub import CLOSED_FAMILIES, save_closed_detector

from maskrcnn_benchmark import Predictor
from maskrcnn_benchmark.data.catalog import Catalog
from maskrcnn_benchmark.data.shapes import draw_shapes
from maskrcnn_benchmark.data.statistics import count_statistics
from maskrcnn_benchmark.debias.losses.reweight import Reweight
from maskrcnn_benchmark.modeling.models.egtr import relation_losses
from maskrcnn_benchmark.modeling.models.egtr.detector import Detector
from maskrcnn_benchmark.modeling.models.egtr.extractor import RelationExtractor
from maskrcnn_benchmark.modeling.models.egtr.matching import Match
from maskrcnn_benchmark.structures.batch import IGNORED, Batch, Sample
from maskrcnn_benchmark.structures.vg150 import VG150

pytestmark = pytest.mark.xdist_group("egtr")

DEMO = ["--config-file", "configs/demo/egtr.yaml"]
SMALL = ["EGTR.WIDTH", 32, "EGTR.QUERIES", 12, "DECODER_LAYERS", 2]
FEW_STEPS = ["MAX_ITER", 4, "SOLVER.IMS_PER_BATCH", 4, "WARMUP_ITERS", 1, "LOG_PERIOD", 1]
CONSTANT_RATE = ["SCHEDULE.TYPE", "WarmupMultiStepLR"]
SCR = ["LOSS.NAME", "scr"]
DETECTOR = "MODEL.HUB_DETECTOR.NAME"


@pytest.fixture(scope="module")
def run(shapes):
    return lambda output, *more: [
        *DEMO,
        "ROOT",
        shapes,
        "OUTPUT_DIR",
        output,
        *SMALL,
        *FEW_STEPS,
        *CONSTANT_RATE,
        *more,
    ]


@pytest.fixture(scope="module")
def on_hub(shapes):
    def arguments(output, detector, *more):
        data = [word for key in ("TRAIN", "VAL", "TEST") for word in (f"DATASETS.{key}", f"shapes/{key.lower()}.json")]
        sizes = ["MIN_SIZE_TRAIN", 96, "MIN_SIZE_TEST", 96, "DTYPE", "float32", "MAX_ITER", 2, "TO_VAL", False]
        config = ["--config-file", "configs/egtr/photos.yaml", "ROOT", shapes, "OUTPUT_DIR", output]
        return [*config, *data, *sizes, DETECTOR, detector, *more]

    return arguments


@pytest.fixture(scope="module")
def trained(run, tmp_path_factory):
    output = tmp_path_factory.mktemp("egtr")
    sgg("train", *run(output, *SCR, "EGTR.DROPOUT", 0.1))
    return output


def small_model(shapes, *overrides, **where):
    egtr = ["MODEL.NAME", "egtr", "USE_GT_BOX", False, "USE_GT_OBJECT_LABEL", False, "PAIR_PREDICATE", "all", *SMALL]
    new = ["EGTR.BACKBONE", "test_convnext2", "IMAGENET", False, "EGTR.FREEZE", "nothing", "ENCODER_LAYERS", 1]
    return built(shapes, *egtr, *new, "EGTR.DROPOUT", 0, *overrides, **where)


def test_it_resumes_and_is_tested_alike(run, trained, tmp_path):
    settings = [*SCR, "EGTR.DROPOUT", 0.1]
    sgg("train", "--skip-test", *run(tmp_path / "parts", *settings, "MAX_ITER", 2))
    assert "at step 2" in sgg("train", *run(tmp_path / "parts", *settings))
    identical(trained, tmp_path / "parts")
    sgg("test", "--config-file", trained / "config.yml", "MODEL.WEIGHT", trained, "OUTPUT_DIR", tmp_path / "tested")
    assert metrics(tmp_path / "tested") == metrics(trained)
    assert read(trained / "inference/test/metrics.json")["method"] == "EGTR + SCR"
    assert "trained with MODEL.EGTR.QUERIES 12" in refusal(
        "test", "--config-file", trained / "config.yml", "QUERIES", 9
    )


def test_two_processes_train_it_as_one_does(run, tmp_path):
    settings = [
        *SCR,
        "OPTIMIZER",
        "SGD",
        "BASE_LR",
        0.01,
        "MAX_ITER",
        2,
        "MIN_SIZE_TRAIN",
        "(96,128)",
        "RECOMPUTE",
        True,
    ]
    sgg("train", "--skip-test", *run(tmp_path / "one", *settings))
    torchrun(2, TRAIN, "--skip-test", *run(tmp_path / "two", *settings))
    torch.testing.assert_close(weights(tmp_path / "two"), weights(tmp_path / "one"), atol=1e-6, rtol=0)
    for name in ("classes", "relations", "connectivity", "gradient_norm"):
        assert logged(tmp_path / "two", f"train/{name}") == pytest.approx(
            logged(tmp_path / "one", f"train/{name}"), 1e-4
        )


def test_the_detector_can_be_trained_first(run, tmp_path):
    alone = ["RELATION_WEIGHT", 0, "CONNECTIVITY_WEIGHT", 0, "VAL_METRIC", "mAP@0.5", "AUGMENTATION", "crop"]
    sgg("train", "--skip-test", *run(tmp_path / "start", *alone, "MAX_ITER", 0))
    sgg("train", "--skip-test", *run(tmp_path / "first", *alone))
    then = ["MODEL.WEIGHT", tmp_path / "first/model_best.pth", "DETECTOR_LR_FACTOR", 0.01, "BACKBONE_LR_FACTOR", 0.001]
    sgg("train", "--skip-test", *run(tmp_path / "second", *then, "MAX_ITER", 1, "WARMUP_ITERS", 0, "WEIGHT_DECAY", 0))
    start, first, second = (weights(tmp_path / name) for name in ("start", "first", "second"))
    assert {name.split(".")[0] for name in start if not torch.equal(start[name], first[name])} == {"detector"}

    # Adam's first step moves a weight by its rate, which is 4 x 0.000125 for the extractor.
    rates = {
        "extractor.connectivity.rest.3.bias": 5e-4,
        "detector.classifier.bias": 5e-6,
        "detector.network.model.decoder.layers.0.self_attn.v_proj.bias": 5e-6,
        "detector.network.model.reference_points.bias": 5e-7,
        "detector.network.model.backbone.model.stem_1.bias": 5e-7,
    }
    assert {name: (second[name] - first[name]).abs().max().item() for name in rates} == pytest.approx(rates, rel=0.02)


def test_it_is_fine_tuned_on_other_names(run, trained, shapes, tmp_path):
    def rename(content):
        content["object_classes"][1] = "ring"
        content["predicate_classes"][0] = "over"

    renamed = edited(shapes / "shapes/train.json", tmp_path / "train.json", rename)
    other = ["MODEL.WEIGHT", trained, "DATASETS.TRAIN", renamed, "TO_VAL", False, "MAX_ITER", 0]
    sgg("train", "--skip-test", *run(tmp_path / "run", *other))
    old, new = weights(trained), weights(tmp_path / "run")
    assert (old["detector.classifier.weight"] == new["detector.classifier.weight"]).all(1).tolist() == [1, 0, 1, 1, 1]
    assert (old["extractor.relations.rest.3.weight"] == new["extractor.relations.rest.3.weight"]).all(1).sum() == 7


def test_scorers_curves_and_sweeps(run, trained, tmp_path, monkeypatch):
    tested = ["--config-file", trained / "config.yml", "MODEL.WEIGHT", trained]
    for scorer in ("logit_adjustment", "mixture", "image_mixture"):
        sgg("test", *tested, "OUTPUT_DIR", tmp_path / scorer, "SCORER.NAME", scorer)
    assert set(rows(tmp_path / "logit_adjustment", trained)) == {"EGTR + SCR + logit adjustment", "EGTR + SCR"}
    assert "EGTR has none" in refusal("test", *tested, "OUTPUT_DIR", tmp_path / "dlfe", "SCORER.NAME", "dlfe")

    sgg("curve", *tested, "OUTPUT_DIR", tmp_path / "curve", "SCORER.NAME", "mixture")
    [file] = (tmp_path / "curve").rglob("*.json")
    assert read(file)["values"][0] == 0

    commands = run_sweeps_in_this_process(monkeypatch)
    (tmp_path / "sweep.yaml").write_text(f"CONFIG: {trained}/config.yml\nGRID: {{LOSS.NAME: [cross_entropy, scr]}}\n")
    sgg("sweep", tmp_path / "sweep.yaml", "OUTPUT_DIR", tmp_path / "sweep")
    assert commands == ["train"] * 2
    assert 100 * metrics(trained)["R@100"] in [
        pytest.approx(mean, abs=1e-3) for mean, _ in rows(tmp_path / "sweep").values()
    ]


def test_its_predictions_score_as_its_test_does(trained, shapes, tmp_path):
    truth = shapes / "shapes/test.json"
    sgg("export", "--weights", trained, "--output", tmp_path / "model")
    sgg("predict", "--weights", tmp_path / "model", "--input", truth, "--output", tmp_path / "graphs", "--no-pictures")
    score = ["score", "--ground-truth", truth, "--task", "sgdet", "--output", tmp_path / "scores.json", "--predictions"]
    sgg(*score, tmp_path / "graphs/predictions.json")
    scored = read(tmp_path / "scores.json")["metrics"]
    for name in ("R@100", "ng-R@100", "mAP@0.5"):
        assert scored[name] == pytest.approx(metrics(trained)[name], abs=1e-6)


@pytest.mark.parametrize(
    "family",
    ["Detr", *(pytest.param(each, marks=pytest.mark.slow) for each in ["DeformableDetr", "ConditionalDetr", "RTDetr"])],
)
def test_its_onnx_graphs_give_the_same_triplets(family, on_hub, shapes, tmp_path):
    sgg("train", "--skip-test", *on_hub(tmp_path / "run", save_closed_detector(tmp_path / "detector", family)))
    adjusted = ["SCORER.NAME", "logit_adjustment"]
    sgg("export", "--weights", tmp_path / "run", "--output", tmp_path / "model", "--onnx", *adjusted)
    predictor = Predictor(tmp_path / "model")
    photo = Image.open(shapes / "shapes/images/val_0000.png")
    for size in [(96, 96), (96, 128), (128, 96), (200, 96)]:  # the loader does not resize these, so no pixel is rounded
        image = np.array(photo.resize(size))
        objects, triplets = run_onnx(tmp_path / "model", image)
        graph = predictor(image, top_k=999)
        np.testing.assert_allclose(objects["boxes"], [node.box for node in graph.objects], atol=0.02)
        expected = {(edge.subject, edge.object): edge.score for edge in graph.relations}
        assert {(subject, other): score for (subject, _, other), score in triplets.items()} == pytest.approx(
            expected, 2e-3
        )


@pytest.mark.slow
def test_a_graph_that_suits_only_one_shape_is_refused(on_hub, tmp_path, monkeypatch):
    monkeypatch.setattr("maskrcnn_benchmark.inference.export.onnx_graphs._AnySizes", nullcontext)
    detector = save_closed_detector(tmp_path / "detector", "DeformableDetr")
    sgg("train", "--skip-test", *on_hub(tmp_path / "run", detector))
    assert "only one shape" in refusal("export", "--weights", tmp_path / "run", "--output", tmp_path / "out", "--onnx")


@pytest.mark.parametrize("family", [family for family in CLOSED_FAMILIES if family != "Yolos"])
def test_the_queries_and_keys_are_those_that_each_family_attends_with(family, tmp_path):
    """Against the attention weights that the network itself reports."""
    detector = Detector.of_hub(str(save_closed_detector(tmp_path, family)), ["disc", "square"], ["box = square"]).eval()
    detector.network.set_attn_implementation("eager")
    layer = detector.network.model.decoder.layers[-1].self_attn
    reported = []
    layer.register_forward_hook(lambda module, inputs, output: reported.append(output[1]))
    pixels = torch.randn(2, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    detector.network.config.output_attentions = True
    decoded = detector.decode(pixels)
    queries, keys = (each[:, :, -2].unflatten(2, (reported[0].shape[1], -1)).transpose(1, 2) for each in decoded[:2])
    attention = (queries @ keys.mT / math.sqrt(queries.shape[3])).softmax(3)
    torch.testing.assert_close(attention, reported[0], atol=1e-5, rtol=1e-4)

    # It starts with the detector's own chances of the classes that both have.
    theirs = transformers.AutoModelForObjectDetection.from_pretrained(tmp_path)(pixel_values=pixels).logits
    chances = theirs.softmax(2) if theirs.shape[2] == 5 else theirs.sigmoid()
    torch.testing.assert_close(decoded.logits[:, 0].sigmoid(), chances[..., 1:3].clamp(min=0.01), atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", ["Detr", "DeformableDetr", "RTDetr", "DFine", "LwDetr"])
def test_a_detector_of_the_hub_learns_above_its_frozen_encoder(family, on_hub, tmp_path):
    detector = save_closed_detector(tmp_path / "detector", family)
    sgg("train", "--skip-test", *on_hub(tmp_path / "start", detector, "MAX_ITER", 0))
    sgg("train", *on_hub(tmp_path / "run", detector))
    start, end = weights(tmp_path / "start"), weights(tmp_path / "run")
    changed = [name for name in start if not torch.equal(start[name], end[name])]
    assert not [name for name in changed if "backbone" in name or "model.encoder" in name or "running" in name]
    for part in ("decoder.layers.0", "detector.classifier", "extractor.gate"):
        assert any(part in name for name in changed)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        (["LOSS.NAME", "focal"], "It takes class_balanced, reweight, scr"),
        (["LOSS.NAME", "src"], "unknown loss 'src'"),
        ([*SCR, "SCR.ESTIMATE", "emb"], "has nothing to read"),
        (["STAGES.NAME", "ietrans"], "has no effect"),
        (["USE_GT_BOX", True], "give --task sgdet"),
        (["STRIDES", "(8,12)"], "STRIDES must rise through some of the backbone's, [4, 8, 16, 32]"),
        (["EGTR.WIDTH", 40], "multiple of 32"),
        (["EGTR.BACKBONE", "nothing"], "timm has no model 'nothing'"),
        ([DETECTOR, "detr"], "MODEL.EGTR.BACKBONE describes a new detector"),
    ],
)
def test_refusals(run, hub, setting, message, tmp_path):
    setting = [hub / word if word == "detr" else word for word in setting]
    assert message in refusal("train", *run(tmp_path, *setting))


def test_detectors_that_it_cannot_use(on_hub, hub, tmp_path):
    assert "has no decoder" in refusal("train", *on_hub(tmp_path / "a", save_closed_detector(tmp_path / "y", "Yolos")))
    assert "needs a Deformable DETR" in refusal(
        "train", *on_hub(tmp_path / "b", hub / "detr", "AUXILIARY_LOSSES", True)
    )
    assert "is not an object detector" in refusal("train", *on_hub(tmp_path / "c", hub / "owlvit"))


def test_an_image_has_no_influence_on_another(shapes):
    model, _, batch = small_model(shapes)
    first, *others = batch.samples
    wide = replace(others[0], pixels=others[0].pixels[:70], size=(128, 70))
    [alone], [_, among, _] = predicted(model, Batch((first,))), predicted(model, Batch((wide, first, others[1])))
    np.testing.assert_allclose(among.boxes, alone.boxes, atol=1e-3)
    np.testing.assert_allclose(among.best_triplet_scores(), alone.best_triplet_scores(), atol=1e-6)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_step_with_no_objects_or_with_more_than_queries(shapes, device, dtype):
    settings = [*SCR, "EGTR.QUERIES", 3, "DRAW_NON_MATCHING", True, "AUXILIARY_LOSSES", True]
    model, batch, test_batch = small_model(shapes, *settings, device=torch.device(device), dtype=dtype)
    empty = with_boxes(batch.samples[0], 0)
    with model.runtime.autocast():
        for samples in [(empty,), (empty, *batch.samples)]:
            assert all("class_embed" in name for name in check_step(model, Batch(samples)))
        assert predicted(model, test_batch)[0].predicate_scores.shape == (6, 9)


def peak_bytes(work):
    with torch.profiler.profile(profile_memory=True) as profile:
        work()
    events = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    return np.cumsum([event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]).max()


def test_recomputing_holds_one_image_at_a_time_and_changes_no_gradient(shapes):
    peaks, gradients = [], []
    for recomputes in (False, True):
        model, batch, _ = small_model(shapes, "RECOMPUTE", recomputes)
        peaks.append(peak_bytes(partial(check_step, model, Batch(batch.samples[:1] * 8))))
        gradients.append([parameter.grad for parameter in model.parameters() if parameter.grad is not None])
    assert peaks[1] < peaks[0] / 2
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


def test_the_head_at_full_size_needs_a_fifth_of_the_authors_memory():
    """Their sources alone take 573 MB an image. This counts all that a forward and a backward pass allocate."""
    head = RelationExtractor(256, 7, VG150)
    sources, classes = torch.randn(1, 200, 7, 256, requires_grad=True), torch.zeros(1, 200, dtype=torch.int64)
    peak = peak_bytes(lambda: sum(logits.square().mean() for logits in head(sources, sources, classes)).backward())
    assert 8e6 < peak < 573e6 / 5  # the logits alone take 8 MB


def test_the_frequency_bias_counts_relations_whose_boxes_are_apart(shapes):
    """FREQ leaves those out on Visual Genome. The demo's shapes never overlap."""
    split = Catalog(shapes).read("shapes/train.json")
    counts = count_statistics(replace(split, frequency_needs_overlap=True)).relation_counts()
    expected = np.zeros((5, 5, 8))
    for image in read(shapes / "shapes/train.json")["images"]:
        for subject, other, predicate in image["relations"]:
            expected[image["labels"][subject] - 1, image["labels"][other] - 1, predicate - 1] += 1
    assert counts.tolist() == expected.tolist()


def test_weights_and_ignored_relations_by_hand(shapes):
    """Two queries and two predicates. All logits are 1 and both detections are perfect."""
    perfect = [Match(np.array([0, 1]), np.full(2, -29.631))]
    all_entries = relation_losses.Sampling(0, 0, False)
    miss, hit = math.log(1 + math.e), math.log(1 + 1 / math.e)

    def loss(relations, weights=None):
        return relation_losses.relation_loss(torch.ones(1, 2, 2, 2), [relations], perfect, all_entries, 1e-14, weights)

    assert loss(np.array([[0, 1, 2]]), [torch.tensor([3.0])]) == pytest.approx((3 * hit + 7 * miss) / 8)
    assert loss(np.array([[0, 1, 2], [1, 0, IGNORED]])) == pytest.approx((hit + 5 * miss) / 6)

    stats = count_statistics(Catalog(shapes).read("shapes/train.json"))
    weighing = Reweight(stats)
    weighing.weights[1:3] = torch.tensor([0.1, 0.4])
    relations = np.array([[0, 1, 1], [1, 0, 2]])
    sample = Sample("a", (9, 9), None, np.zeros((3, 4)), np.array([1, 2, 3]), relations)
    [found] = relation_losses.RelationWeights(weighing, stats)(Batch((sample,)), [relations])
    assert found.tolist() == pytest.approx([0.4, 1.6])


@pytest.mark.slow
def test_it_learns_the_demo_from_nothing(tmp_path):
    draw_shapes(tmp_path / "shapes")
    sgg("train", *DEMO, "ROOT", tmp_path, "OUTPUT_DIR", tmp_path / "run")
    assert metrics(tmp_path / "run")["R@20"] == pytest.approx(0.763, abs=0.04)
