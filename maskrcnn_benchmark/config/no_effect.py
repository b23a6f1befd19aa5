"""Keys that are set and have no effect. A result would seem to come from them."""

import logging
from collections.abc import Collection

from yacs.config import CfgNode

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.compat import config_keys
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.in_use import unused_keys, unused_options
from maskrcnn_benchmark.config.keys import Role, general_keys

logger = logging.getLogger(__name__)

_CONDITIONS_OF_TASKS = ("relations", "head", "detector_training", "sgdet", "detections", "hub_boxes", "trained_top")


def idle_options(cfg: CfgNode, typed: Collection[str]) -> dict[str, str]:
    """The `typed` keys that are options of a part or of a schedule that is not in use, each with what it needs."""
    values = schema.flatten(cfg)
    declared = schema.declarations()
    unused = unused_options(values) | _of_other_schedules(values)
    if not schema.has_perception(cfg):  # scripts for Scene-Graph-Benchmark name a head even for a detector
        unused |= {key: need for key, need in unused_keys(values).items() if key in {seam.key for seam in schema.SEAMS}}
    idle = {}
    for typed_key in typed:
        key = config_keys.our_name(typed_key)
        if key not in unused:
            continue
        # Scripts that serve several heads pass the likes of CAUSAL.EFFECT_TYPE none to all of them.
        is_of_a_head = key.rsplit(".", 2)[0] == schema.HEAD.node
        if is_of_a_head and values[key] == declared[key].default:
            continue
        idle[typed_key] = unused[key]
    return idle


def _of_other_schedules(values: schema.Flat) -> dict[str, str]:
    conditions = {"multi_step", "cosine", "plateau"}
    if values["SOLVER.SCHEDULE.TYPE"] == "WarmupReduceLROnPlateau":
        conditions.remove("multi_step")  # commands for Scene-Graph-Benchmark often give SOLVER.STEPS all the same
    keys = general_keys()
    return {key: need for key, need in unused_keys(values).items() if key in keys and keys[key].when in conditions}


def idle_keys(cfg: CfgNode, typed: Collection[str]) -> dict[str, str]:
    """The `idle_options`, and the `typed` general keys that have no effect on this config."""
    unused = unused_keys(schema.flatten(cfg))
    idle = {key: unused[key] for key in typed if key in unused and key in general_keys()}
    idle |= {key: "" for key in typed if config_keys.is_ignored(key)}
    return idle | idle_options(cfg, typed)


def refuse_idle(idle: dict[str, str]) -> None:
    if idle:
        raise InputError("; ".join(_without_effect(key, need) for key, need in idle.items()))


def _without_effect(key: str, need: str) -> str:
    return f"{key} has no effect without {need}" if need else f"{key} has no effect in this framework"


def log_idle_keys(cfg: CfgNode, typed: Collection[str], in_files: Collection[str], roles: Role) -> None:
    """Name the keys of `roles` that the user has set to no effect, on the command line or in files of their own.

    A file may well serve several tasks, hold sizes for every head, or spell a default out.
    """
    values = schema.flatten(cfg)
    declared = schema.declarations()
    idle = {
        key: need for key, need in idle_keys(cfg, typed).items() if key not in declared or declared[key].role & roles
    }
    for key, need in unused_keys(values).items():
        is_set = key in in_files and values[key] != declared[key].default
        if is_set and declared[key].role & roles & ~Role.OF_WEIGHTS and declared[key].when not in _CONDITIONS_OF_TASKS:
            idle[key] = need
    if idle:
        logger.warning("; ".join(_without_effect(key, need) for key, need in idle.items()))
