"""Which parts of a Hub detector have weights of their own: those that a run trains, and those that its start has."""

import logging
from dataclasses import replace
from typing import TYPE_CHECKING

from maskrcnn_benchmark.common import hub
from maskrcnn_benchmark.modeling.models.faster_rcnn import PERCEPTION_PREFIX
from maskrcnn_benchmark.modeling.models.two_stage.spec import TwoStageSpec
from maskrcnn_benchmark.modeling.perception.per_object.hub_detector import NETWORK, TOP, family_of
from maskrcnn_benchmark.modeling.perception.per_object.top import Top
from maskrcnn_benchmark.modeling.perception.spec import HubDetectorSpec

if TYPE_CHECKING:
    from maskrcnn_benchmark.checkpoint.content import Checkpoint

logger = logging.getLogger(__name__)

_TOP, _NETWORK = PERCEPTION_PREFIX + TOP, PERCEPTION_PREFIX + NETWORK
CLASS_ROWS = f"{_TOP}class_rows"


def with_parts_of(spec: TwoStageSpec, checkpoint: "Checkpoint") -> tuple[TwoStageSpec, "Checkpoint"]:
    """The spec with the checkpoint's parts. If it names another detector, the checkpoint loses them instead."""
    detector = spec.hub_detector
    if detector is None or CLASS_ROWS not in checkpoint.weights:
        return spec, checkpoint
    assert checkpoint.run is not None
    trained_on = checkpoint.run.config["MODEL.HUB_DETECTOR.NAME"]
    has_same_revision = hub.split_revision(trained_on)[1] == hub.split_revision(detector.name)[1]
    if not has_same_revision and hub.weights_mark(detector.name) != checkpoint.weights[f"{_TOP}trunk_mark"]:
        logger.warning(
            f"{checkpoint.path} has trained the detector {trained_on}, and {detector.name} has other weights. "
            "That one is used as it comes, without the training"
        )
        weights = {name: each for name, each in checkpoint.weights.items() if not name.startswith((_TOP, _NETWORK))}
        return spec, replace(checkpoint, weights=weights)
    has_network = any(name.startswith(_NETWORK) for name in checkpoint.weights)
    widths = Top.widths_in(checkpoint.weights, _TOP)
    return _with(spec, replace(detector, top_widths=widths, has_own_network=has_network)), checkpoint


def with_parts_to_train(spec: TwoStageSpec) -> TwoStageSpec:
    """The spec of a new run, with the parts that it trains as well."""
    detector = spec.hub_detector
    if detector is None or detector.trains == "none":
        return spec
    widths = detector.top_widths or family_of(detector.name).widths(detector.name)
    has_network = detector.has_own_network or detector.trains == "all"
    return _with(spec, replace(detector, top_widths=widths, has_own_network=has_network))


def with_frozen_parts(spec: TwoStageSpec) -> TwoStageSpec:
    """The spec of a model that will learn nothing more, and so no class that its detector lacks."""
    detector = spec.hub_detector
    return spec if detector is None else _with(spec, replace(detector, trains="none"))


def _with(spec: TwoStageSpec, detector: HubDetectorSpec) -> TwoStageSpec:
    assert spec.perception_spec.per_object is not None
    per_object = replace(spec.perception_spec.per_object, detector=detector)
    return replace(spec, perception_spec=replace(spec.perception_spec, per_object=per_object))
