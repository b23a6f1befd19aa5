"""The config's pretrained networks, and their revisions. A run pins them, and a checkpoint keeps its own."""

from yacs.config import CfgNode

from maskrcnn_benchmark.common import hub
from maskrcnn_benchmark.common.errors import InputError, blame
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.keys import AUTO
from maskrcnn_benchmark.config.loading import with_values
from maskrcnn_benchmark.config.schema import BODY, HUB_DETECTOR, PRECISION, TEXT_ENCODER, TOKENS, Flat
from maskrcnn_benchmark.modeling.perception.per_object.box_averages import hub_name

_TIMM = "timm/"


def hub_models(cfg: CfgNode) -> dict[str, str]:
    """The name of each network that the config takes from the Hub or from a folder, by its key."""
    values = schema.flatten(cfg)
    names = {key: values[key] for key in (HUB_DETECTOR, TEXT_ENCODER) if schema.uses(values, key)}
    if schema.has_head(cfg) and schema.works_per_object(cfg) and schema.has_backbone(cfg):
        with blame(BODY):
            names[BODY] = hub_name(cfg.MODEL.BACKBONE.CONV_BODY.removeprefix(_TIMM))
    return {key: name for key, name in names.items() if name}


def as_setting(key: str, name: str) -> str:
    """The value under which `hub_models` gives this name."""
    return _TIMM + name.removeprefix(_TIMM) if key == BODY else name


def with_revisions(cfg: CfgNode, stored: Flat | None) -> CfgNode:
    """The config with each network pinned: as in a checkpoint's config, `stored`, or else at its present revision.

    A detector that this config does not run is not downloaded for that. Its precision is settled likewise.
    """
    stored = stored or {}
    if stored.get(TEXT_ENCODER) and not cfg.TEXT_ENCODER and schema.HEAD.entry(cfg).part.name_tables:
        cfg = with_values(cfg, {TEXT_ENCODER: stored[TEXT_ENCODER]})
    values = {}
    for key, name in hub_models(cfg).items():
        stored_name, _ = hub.split_revision(stored.get(key, ""))
        if as_setting(key, name) == stored_name:
            values[key] = stored[key]
        elif key != HUB_DETECTOR or schema.runs_hub_detector(schema.flatten(cfg)):
            with blame(key):
                values[key] = as_setting(key, hub.pinned(name))
    if cfg.MODEL.HUB_DETECTOR.NAME and cfg.MODEL.HUB_DETECTOR.PRECISION == AUTO:
        values[PRECISION] = _precision(cfg, stored)
    if not values:
        return cfg
    if stored.get(TOKENS) and HUB_DETECTOR in values:
        _check_same_detector(values[HUB_DETECTOR], stored[HUB_DETECTOR])
    return with_values(cfg, values)


def _precision(cfg: CfgNode, stored: Flat) -> str:
    if stored.get(PRECISION, AUTO) != AUTO:
        return stored[PRECISION]
    trains_top = cfg.MODEL.HUB_DETECTOR.TRAIN == "top" and schema.detects_with_hub(schema.flatten(cfg))
    return "fast" if trains_top else "float32"


def _check_same_detector(name: str, trained_with: str) -> None:
    """A folder may have moved, so the revisions are compared."""
    if hub.split_revision(name)[1] != hub.split_revision(trained_with)[1]:
        raise InputError(f"{HUB_DETECTOR} is {name}, but the weights were trained on {trained_with}, and on its tokens")
