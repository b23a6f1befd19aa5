"""What a config takes over from a checkpoint's."""

import logging
from dataclasses import dataclass, field

from yacs.config import CfgNode

from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.keys import Role
from maskrcnn_benchmark.config.loading import with_values
from maskrcnn_benchmark.config.schema import FUSION, Flat

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class KeptSettings:
    """What a run of an earlier release needs to go on as it began, where its own command now means something else."""

    defaults: Flat = field(default_factory=dict)  # each applies in place of today's default
    recipe: Flat = field(default_factory=dict)  # these apply together, to a config that has all of:
    instead_of: Flat = field(default_factory=dict)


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
        _warn_of_kept_test_options(cfg, kept.recipe)
    return with_values(cfg, values) if values else cfg


def _warn_of_kept_test_options(cfg: CfgNode, recipe: Flat) -> None:
    """A value that the user has typed cannot be told from one that a shipped config has gained."""
    declared = schema.declarations()
    for key, value in recipe.items():
        if declared[key].role is Role.TEST and schema.lookup(cfg, key) != value:
            logger.warning(f"{key} stays {value}, as when this run began. To change it, test with the run's config.yml")
