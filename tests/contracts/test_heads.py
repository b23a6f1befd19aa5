"""What every registered head must do, in every task."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import DETECTIONS, NO_PIXELS, TASKS, metrics, sgg, tiny
from models import built, check_step, inference_output, predicted, training_output, with_boxes

from maskrcnn_benchmark.common.devices import Runtime
from maskrcnn_benchmark.debias.losses.base import LOSSES
from maskrcnn_benchmark.modeling.heads.base import HEADS
from maskrcnn_benchmark.modeling.layers import recomputation
from maskrcnn_benchmark.modeling.relation import many_pairs, pooled_features
from maskrcnn_benchmark.structures.batch import Batch
from maskrcnn_benchmark.structures.outputs import PairTargets

BFLOAT16 = Runtime(torch.device("cpu"), torch.bfloat16)
CAUSAL = ["RH.PREDICTOR", "CausalAnalysisPredictor"]
BGNN = ["RH.PREDICTOR", "BGNNPredictor"]
OBJECTS = ["RH.REL_OBJ_MULTI_TASK_LOSS", 1]
MODELS = {name: ["RH.PREDICTOR", name] for name in HEADS} | {
    "causal_tree_gate": [
        *CAUSAL,
        "RH.CAUSAL.CONTEXT_LAYER",
        "vctree",
        "RH.CAUSAL.FUSION_TYPE",
        "gate",
        "RH.CAUSAL.EFFECT_TYPE",
        "TE",
    ],
    "bgnn_objects": [
        *BGNN,
        "RH.BGNN_MODULE.CLASSIFY_OBJECTS",
        1,
        "RH.BGNN_MODULE.BLEND_OBJECTS",
        1,
        "RH.SAMPLER.NAME",
        "bilevel",
    ],
    "bgnn_ungated": [
        *BGNN,
        "RH.BGNN_MODULE.RELATION_CONFIDENCE_AWARE",
        0,
        "RH.SAMPLER.NAME",
        "bilevel",
        "RH.SAMPLER.BILEVEL.REPEAT_FACTOR",
        0.5,
    ],
    "msdn_objects": ["RH.PREDICTOR", "MSDNPredictor", *OBJECTS, "RH.MSDN_MODULE.SHARE_PARAMETERS_EACH_ITER", 0],
    "gps_net_in_full": ["RH.PREDICTOR", "GPSNetPredictor", *OBJECTS, "RH.GPSNET_MODULE.NODE_PRIORITY", 4],
    "grcnn_proposals": [
        *("RH.PREDICTOR", "AGRCNNPredictor", *OBJECTS),
        *("RH.GRCNN_MODULE.PROPOSED_PAIRS", 4, "RH.GRCNN_MODULE.SCORES_UPDATE_STEP", 1),
    ],
    "grcnn_unrectified": ["RH.PREDICTOR", "AGRCNNPredictor", "RH.GRCNN_MODULE.FORM", "unrectified"],
    "squat_with_unions": ["RH.PREDICTOR", "SquatPredictor", "RH.SQUAT.EDGE_FEATURES", "fusion"],
    "deep_motifs": ["RH.CONTEXT_OBJ_LAYER", 2, "RH.PREDICT_USE_VISION", 0],
}
every_model = pytest.mark.parametrize("model", MODELS)
every_task = pytest.mark.parametrize("task", TASKS)


def without_pixels(model):
    return [] if model == "DT2Predictor" else NO_PIXELS


@every_model
@every_task
@pytest.mark.parametrize("loss", ["cross_entropy", "scr"], ids=["pixels", "scr_without_pixels"])
def test_gradients_and_degenerate_images(shapes, model, task, loss):
    source = without_pixels(model) if loss == "scr" else []
    listed = DETECTIONS if loss == "scr" and task == "sgdet" else []
    network, training, testing = built(shapes, *MODELS[model], *TASKS[task], "RH.LOSS.NAME", loss, *source, *listed)
    assert check_step(network, training) == []
    first, second, third = training.samples[:3]
    for counts in ((0, 0), (1, 0), (0, 2)):
        check_step(network, Batch((with_boxes(first, counts[0]), with_boxes(second, counts[1]))))
    check_step(network, Batch((with_boxes(first, 1), third, with_boxes(second, 0))))
    if task != "sgdet" or listed:
        for counts in ((0,), (1,), (2, 0, 1)):
            predictions = predicted(network, Batch(tuple(with_boxes(testing.samples[0], count) for count in counts)))
            assert [len(prediction.pairs) for prediction in predictions] == [count * (count - 1) for count in counts]
            assert all(np.isfinite(prediction.predicate_scores).all() for prediction in predictions)


@every_task
def test_scr_on_objects_too(shapes, task):
    network, training, _ = built(shapes, *TASKS[task], "RH.LOSS.NAME", "scr", "RH.LOSS.SCR.REWEIGHT_OBJECTS", True)
    for batch in (training, Batch((with_boxes(training.samples[0], 0), with_boxes(training.samples[1], 1)))):
        check_step(network, batch)
        with torch.device("meta"), BFLOAT16.autocast():
            check_step(network, batch)


@every_model
@every_task
def test_images_do_not_influence_each_other(shapes, model, task):
    listed = DETECTIONS if task == "sgdet" else []
    network, training, batch = built(shapes, *MODELS[model], *TASKS[task], "RH.LOSS.NAME", "scr", *listed)
    network.train().losses(training)  # so that running statistics are not their initial values
    first, second, third = batch.samples
    batch = Batch((with_boxes(first, 3), replace(second, pixels=second.pixels[:90], size=(128, 90)), third))
    for together, sample in zip(predicted(network, batch), batch.samples, strict=True):
        [alone] = predicted(network, Batch((sample,)))
        scores_together = together.predicate_scores[np.lexsort(together.pairs.T)]
        scores_alone = alone.predicate_scores[np.lexsort(alone.pairs.T)]
        assert together.labels.tolist() == alone.labels.tolist()
        np.testing.assert_allclose(scores_together, scores_alone, atol=1e-5)


@pytest.mark.parametrize("head", [name for name in HEADS if HEADS[name].part.scores_each_pair_alone])
def test_pairs_scored_in_parts_are_scored_alike(shapes, head, monkeypatch):
    network, _, batch = built(shapes, *MODELS[head], *TASKS["sgdet"], *DETECTIONS, "RH.LOSS.NAME", "scr")
    at_once = predicted(network, batch)
    monkeypatch.setattr(many_pairs, "_MANY_PAIRS", 0)
    monkeypatch.setattr(many_pairs, "_PAIRS_IN_A_PART", 17)
    assert sum(len(prediction.pairs) for prediction in at_once) > 34
    for whole, in_parts in zip(at_once, predicted(network, batch), strict=True):
        assert whole.labels.tolist() == in_parts.labels.tolist()
        scores = [each.predicate_scores[np.lexsort(each.pairs.T)] for each in (whole, in_parts)]
        np.testing.assert_allclose(*scores, atol=1e-5)


@every_model
@pytest.mark.parametrize("task", ["sgcls", "sgdet"])
def test_predictions_do_not_read_the_answers(shapes, model, task):
    network, _, batch = built(shapes, *MODELS[model], *TASKS[task], *(without_pixels(model) if task == "sgcls" else []))
    hidden = [
        replace(s, labels=s.labels % 5 + 1, boxes=s.boxes if task == "sgcls" else s.boxes / 2) for s in batch.samples
    ]
    for real, blind in zip(predicted(network, batch), predicted(network, Batch(tuple(hidden))), strict=True):
        np.testing.assert_array_equal(real.predicate_scores, blind.predicate_scores)
        np.testing.assert_array_equal(real.labels, blind.labels)


@every_model
@every_task
def test_bfloat16_with_no_default_device(shapes, model, task):
    network, training, testing = built(shapes, *MODELS[model], *TASKS[task], "RH.LOSS.NAME", "scr")
    with torch.device("meta"), BFLOAT16.autocast():  # a tensor made without its device now fails
        check_step(network, training)
        assert all(np.isfinite(prediction.predicate_scores).all() for prediction in predicted(network, testing))


@pytest.mark.parametrize("head", list(HEADS))
@pytest.mark.parametrize("loss", [name for name in LOSSES if name not in ("cross_entropy", "scr")])
def test_every_other_loss_with_every_head(shapes, head, loss):
    settings = [*MODELS[head], *without_pixels(head), "RH.LOSS.NAME", loss]
    network, training, _ = built(shapes, *settings)
    lonely = Batch((with_boxes(training.samples[0], 1),))
    with torch.device("meta"), BFLOAT16.autocast():
        check_step(network, lonely)
        idle = check_step(network, training)
    if (
        network.objective.loss.classifier_class is not None
    ):  # it stands in for the head's last layers and for the fusion
        idle = [name for name in idle if name.startswith("loss")]
    assert idle == []
    output = training_output(network, training)
    again = built(shapes, *settings)[0].objective.loss
    again.load_state_dict(network.objective.loss.state_dict())
    targets = PairTargets(output.pairs.targets, 4, draws=output.pairs.draws)
    assert again(output.relations, targets) == network.objective.loss(output.relations, targets)


def test_a_batch_that_is_recomputed_has_the_same_gradients(shapes, monkeypatch):
    def gradients():
        network, training, _ = built(shapes, *MODELS["DRMPredictor"], *TASKS["sgcls"])
        check_step(network, training)
        return {name: parameter.grad for name, parameter in network.trainable_parameters().items()}

    expected = gradients()
    monkeypatch.setattr(recomputation, "MANY_ROWS", 0)
    monkeypatch.setattr(pooled_features, "_TRAINING_PART", 7)
    torch.testing.assert_close(gradients(), expected, atol=1e-4, rtol=1e-3)


@pytest.mark.cuda
@pytest.mark.parametrize("loss", list(LOSSES))
def test_every_loss_on_a_gpu(shapes, loss):
    network, training, _ = built(shapes, "RH.LOSS.NAME", loss, device=torch.device("cuda"), dtype=torch.float16)
    with Runtime(torch.device("cuda"), torch.float16).autocast():
        check_step(network, training)


@pytest.mark.cuda
@every_model
@every_task
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_on_a_gpu(shapes, model, task, dtype):
    network, training, testing = built(
        shapes, *MODELS[model], *TASKS[task], "RH.LOSS.NAME", "scr", device=torch.device("cuda"), dtype=dtype
    )
    with Runtime(torch.device("cuda"), dtype).autocast():
        check_step(network, training)
        assert all(np.isfinite(prediction.predicate_scores).all() for prediction in predicted(network, testing))


@every_model
def test_a_saved_model_tests_as_it_did_after_training(shapes, model, tmp_path):
    run = tiny(shapes, tmp_path, *MODELS[model], *TASKS["sgdet"], *DETECTIONS, "RH.LOSS.NAME", "scr")
    sgg("train", *run)
    trained = metrics(tmp_path)
    (tmp_path / "inference/test/metrics.json").unlink()
    sgg("test", *run)
    assert metrics(tmp_path) == trained


@pytest.mark.parametrize("fusion", ["sum", "gate"])
@pytest.mark.parametrize("task", ["predcls", "sgcls"])
def test_the_total_effect_is_the_direct_plus_the_indirect(shapes, fusion, task):
    network, training, batch = built(shapes, *CAUSAL, "RH.CAUSAL.FUSION_TYPE", fusion, *TASKS[task])
    network.train().losses(training)
    logits = {}
    for network.relation_model.head.effect in ("TDE", "NIE", "TE"):
        logits[network.relation_model.head.effect] = inference_output(network, batch).relations.predicate_logits
    torch.testing.assert_close(logits["TE"], logits["TDE"] + logits["NIE"], atol=1e-5, rtol=0)
    assert logits["TDE"].abs().max() > 0
    assert (logits["NIE"].abs().max() == 0) == (task == "predcls")


@pytest.mark.parametrize("fusion", ["sum", "smoothed"])
def test_fusion(shapes, fusion):
    network, _, batch = built(shapes, "RH.PRIOR_FUSION", fusion)
    output = inference_output(network, batch)
    labels, pairs, terms = (
        torch.from_numpy(np.concatenate([s.labels for s in batch.samples])),
        output.pairs,
        output.relations,
    )
    frequency = network.spec.stats.frequency_logits()[labels[pairs.subjects], labels[pairs.objects]]
    prior = frequency
    if fusion == "smoothed":
        both = output.head.label_embeddings[torch.stack([pairs.subjects, pairs.objects], 1)].flatten(1)
        prior = frequency.sigmoid() + network.relation_model.fusion.embedding_map(both)
    torch.testing.assert_close(terms.predicate_logits, terms.visual + prior)


def test_freq_that_is_left_out_of_training_leaves_the_embedding_term_in(shapes):
    network, training, _ = built(shapes, *NO_PIXELS, "RH.STAGES.NAME", "ietrans", "RH.PRIOR_FUSION", "smoothed")
    trained, tested = training_output(network, training).relations, inference_output(network, training).relations
    assert trained.predicate_logits.equal(trained.visual + trained.embedding)
    assert tested.predicate_logits.equal(tested.visual + (tested.frequency.sigmoid() + tested.embedding))


def test_bgnn_passes_messages_only_after_its_estimators_have_trained(shapes):
    network, training, _ = built(shapes, *BGNN, "RH.BGNN_MODULE.PRETRAIN_ITERS", 1)
    for passes_messages in (False, True):
        check_step(network, training)
        head = network.relation_model.head
        assert bool(head.steps[0].node_update.of_message.weight.grad.any()) == bool(head.alpha.grad) == passes_messages


def test_squats_selectors_train_alone_at_first(shapes):
    network, training, _ = built(shapes, *MODELS["SquatPredictor"], "RH.SQUAT.PRETRAIN_ITERS", 3)
    parameters = network.trainable_parameters()
    selectors = {name for name in parameters if name.startswith("head.selectors.")}
    for step, expected in ((3, selectors), (4, set(parameters))):
        sum(network.train().losses(replace(training, step=step)).values()).backward()
        assert {name for name, parameter in parameters.items() if parameter.grad is not None} == expected


@pytest.mark.slow
def test_a_compiled_backbone_gives_the_same_features(shapes):
    (plain, _, batch), (compiled, _, _) = (built(shapes, "MODEL.BACKBONE.COMPILE", on) for on in (False, True))
    with torch.no_grad():
        torch.testing.assert_close(*(network.perception.feature_maps(batch).cells for network in (plain, compiled)))


@pytest.mark.parametrize("geometry", ["masks", "layout"])
def test_union_features_in_chunks_are_those_of_one_pass(shapes, geometry, monkeypatch):
    network, _, batch = built(shapes, "RH.PAIR_GEOMETRY", geometry)
    logits = []
    for size in (10_000, 7):
        monkeypatch.setitem(pooled_features._CHUNK, "cpu", size)
        monkeypatch.setattr(pooled_features, "_CPU_PART", size // 2)
        with torch.no_grad():
            logits.append(inference_output(network, batch).relations.visual)
    torch.testing.assert_close(*logits)
