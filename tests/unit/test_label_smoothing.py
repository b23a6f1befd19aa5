"""Scene-Graph-Benchmark's label smoothing: 0.01 of each label is spread over all classes."""

from dataclasses import replace

import pytest
import torch
from helpers import NO_PIXELS, TASKS, refusal, sgg, tiny
from models import built, training_step, with_boxes
from torch.nn import functional as F

KEY = "MODEL.ROI_RELATION_HEAD.LABEL_SMOOTHING_LOSS"


def test_predicates_and_objects_are_smoothed(shapes):
    model, batch, _ = built(shapes, *NO_PIXELS, *TASKS["sgcls"], KEY, True)
    losses, output = training_step(model, batch)
    for name, logits, labels in (
        ("predicates", output.relations.predicate_logits, output.pairs.targets),
        ("objects", output.head.object_logits, output.objects.targets),
    ):
        expected = F.cross_entropy(logits, labels, label_smoothing=0.01)
        torch.testing.assert_close(losses[name], expected, atol=2e-6, rtol=0)
        assert abs(expected - F.cross_entropy(logits, labels)) > 1e-5
    assert model.losses(replace(batch, samples=(with_boxes(batch.samples[0], 1),)))["predicates"] == 0


def test_a_head_without_a_background_gives_it_no_share(shapes):
    model, batch, _ = built(shapes, "RH.PREDICTOR", "DT2Predictor", KEY, True)
    losses, output = training_step(model, batch)
    expected = F.cross_entropy(output.relations.predicate_logits[:, 1:], output.pairs.targets - 1, label_smoothing=0.01)
    torch.testing.assert_close(losses["predicates"], expected)


@pytest.mark.parametrize("loss", ["scr", "cogtree"])
def test_another_loss_is_refused_before_any_stage(shapes, tmp_path, loss):
    message = refusal("train", *tiny(shapes, tmp_path, *NO_PIXELS, KEY, True, "RH.LOSS.NAME", loss))
    assert "LABEL_SMOOTHING_LOSS" in message and loss in message
    assert not list(tmp_path.rglob("*.pth"))


def test_only_the_stages_with_cross_entropy_are_smoothed(shapes, tmp_path):
    sgg("train", "--skip-test", *tiny(shapes, tmp_path, *NO_PIXELS, KEY, True, "RH.STAGES.NAME", "nice"))
    configs = [torch.load(path, weights_only=True)["config"] for path in tmp_path.rglob("model_final.pth")]
    found = sorted((config["MODEL.ROI_RELATION_HEAD.LOSS.NAME"], config[KEY]) for config in configs)
    assert found == [("cross_entropy", True), ("cross_entropy", True), ("learned_confidence", False)]
