"""Whether a config fits the weights of a checkpoint, and what a test takes over from that checkpoint's config."""

from collections.abc import Mapping
from typing import Any

from yacs.config import CfgNode

from maskrcnn_benchmark.checkpoint.content import KeptSettings
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.keys import Role
from maskrcnn_benchmark.config.loading import with_values
from maskrcnn_benchmark.config.schema import FUSION, Flat
from maskrcnn_benchmark.config.settings import settings_in_use
from maskrcnn_benchmark.runs.record import names_first


def check_same_detector(values: Mapping[str, Any], stored: Flat) -> None:
    """Refuse a config under which the detector of a checkpoint, whose config is `stored`, would differ."""
    _check_same(values, stored, Role.DETECTOR, "")


def check_same_model(values: Mapping[str, Any], stored: Flat) -> None:
    """As `check_same_detector`, for the whole model."""
    _check_same(values, stored, Role.OF_WEIGHTS, "; use the config.yml of its run")


def _check_same(values: Mapping[str, Any], stored: Flat, roles: Role, advice: str) -> None:
    """Compare the keys of `roles`. Some change no tensor's shape, so loading alone would not notice."""
    old = settings_in_use(stored, roles)
    new = settings_in_use(dict(values), roles)
    for key in names_first(new):
        if key in old and old[key] != new[key]:
            raise InputError(f"was trained with {key} {old[key]}, but the config has {new[key]}{advice}")


def with_training_of(cfg: CfgNode, stored: Flat) -> CfgNode:
    """The config with the stored values of the keys that only training reads.

    It also takes the fusion that the loss chose. A fusion that the config sets stays, and must fit.
    """
    declared = schema.declarations()
    values = {key: value for key, value in stored.items() if key in declared and declared[key].role in Role.OF_TRAINING}
    values[FUSION] = cfg.MODEL.ROI_RELATION_HEAD.PRIOR_FUSION or stored[FUSION]
    return with_values(cfg, values)


def with_kept_settings(cfg: CfgNode, kept: KeptSettings) -> CfgNode:
    """The config with the values under which a run began, except where the user has changed such a key."""
    head = schema.lookup(cfg, schema.HEAD.key)
    defaults = schema.with_automatic_values(schema.defaults() | {schema.HEAD.key: head})
    values = {key: value for key, value in kept.defaults.items() if schema.lookup(cfg, key) == defaults[key]}
    if all(schema.lookup(cfg, key) == value for key, value in kept.instead_of.items()):
        values |= kept.recipe
    return with_values(cfg, values) if values else cfg
