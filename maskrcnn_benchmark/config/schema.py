"""All keys and their defaults: those of defaults.yaml, and the options of every registered part."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, reduce
from pathlib import Path
from typing import Any

import yaml
from yacs.config import CfgNode

from maskrcnn_benchmark.data.sampler import SAMPLERS
from maskrcnn_benchmark.debias.loss import LOSSES
from maskrcnn_benchmark.debias.scorer import SCORERS
from maskrcnn_benchmark.debias.stages import STAGED_METHODS
from maskrcnn_benchmark.modeling.relation.head import HEADS
from maskrcnn_benchmark.structures.annotations import Task
from maskrcnn_benchmark.structures.errors import blame
from maskrcnn_benchmark.structures.registry import Entry, Option, Registry

RELATION = "MODEL.ROI_RELATION_HEAD"
# How one machine was set up says nothing about another.
OF_THE_MACHINE = ("MODEL.DEVICE", "MODEL.FEATURE_CACHE.", "MODEL.BACKBONE.COMPILE", "DATALOADER.NUM_WORKERS")

Flat = dict[str, Any]  # by dotted key


@dataclass(frozen=True)
class Seam:
    registry: Registry[Any]
    node: str  # holds the key that names the part, and each part's subtree
    selector: str = "NAME"

    @property
    def key(self) -> str:
        return f"{self.node}.{self.selector}"

    def entry(self, cfg: CfgNode) -> Entry[Any]:
        with blame(self.key):
            return self.registry[lookup(cfg, self.key)]

    def arguments(self, cfg: CfgNode) -> dict[str, Any]:
        return self.entry(cfg).arguments(lookup(cfg, self.node))

    def build(self, cfg: CfgNode, *needs: Any) -> Any:
        return self.entry(cfg).part(*needs, **self.arguments(cfg))

    def build_named(self, name: str, cfg: CfgNode, *needs: Any) -> Any:
        entry = self.registry[name]
        return entry.part(*needs, **entry.arguments(lookup(cfg, self.node)))

    def options(self, entry: Entry[Any]) -> dict[str, Option]:
        """By dotted key."""
        return {f"{self.node}.{entry.subtree}.{key}": option for key, option in entry.options.items()}


HEAD = Seam(HEADS, RELATION, "PREDICTOR")
LOSS = Seam(LOSSES, f"{RELATION}.LOSS")
SAMPLER = Seam(SAMPLERS, f"{RELATION}.SAMPLER")
SCORER = Seam(SCORERS, "TEST.RELATION.SCORER")
STAGES = Seam(STAGED_METHODS, f"{RELATION}.STAGES")
SEAMS = (HEAD, LOSS, SAMPLER, SCORER, STAGES)


def part_options() -> Iterator[tuple[str, Option]]:
    for seam in SEAMS:
        for name in seam.registry:
            yield from seam.options(seam.registry[name]).items()


@cache
def _general_defaults() -> Flat:
    return flatten(yaml.safe_load(Path(__file__).with_name("defaults.yaml").read_text(encoding="utf-8")))


def defaults() -> Flat:
    return _general_defaults() | {key: option.default for key, option in part_options()}


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Flat:
    flat: Flat = {}
    for name, value in tree.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{name}.")
        else:
            flat[prefix + name] = tuple(value) if isinstance(value, list) else value
    return flat


def nest(flat: Flat) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for key, value in flat.items():
        *path, name = key.split(".")
        reduce(lambda node, step: node.setdefault(step, {}), path, tree)[name] = value
    return tree


def lookup(cfg: CfgNode, key: str) -> Any:
    return reduce(lambda node, step: node[step], key.split("."), cfg)


def task_of(cfg: CfgNode) -> Task:
    relation = cfg.MODEL.ROI_RELATION_HEAD
    if not cfg.MODEL.RELATION_ON:
        return Task.DETECTION
    if not relation.USE_GT_BOX:
        return Task.SGDET
    return Task.PREDCLS if relation.USE_GT_OBJECT_LABEL else Task.SGCLS


def fusion_of(cfg: CfgNode) -> str:
    return cfg.MODEL.ROI_RELATION_HEAD.PRIOR_FUSION or LOSS.entry(cfg).part.default_fusion


def has_frequency(cfg: CfgNode) -> bool:
    wanted = HEAD.entry(cfg).part.uses_frequency or fusion_of(cfg) == "smoothed"
    return cfg.MODEL.ROI_RELATION_HEAD.PREDICT_USE_BIAS and wanted


def needs_confusion(cfg: CfgNode) -> bool:
    return LOSS.entry(cfg).part.needs_confusion(LOSS.arguments(cfg))


def has_first_stage(cfg: CfgNode) -> bool:
    return cfg.MODEL.RELATION_ON and (STAGES.entry(cfg).part.needs_first_model or needs_confusion(cfg))


def reads_pixels(cfg: CfgNode) -> bool:
    return cfg.MODEL.BACKBONE.CONV_BODY != "none"


def has_detector(cfg: CfgNode) -> bool:
    return cfg.MODEL.BACKBONE.CONV_BODY.endswith("-FPN")


def wants_imagenet(cfg: CfgNode) -> bool:
    return cfg.MODEL.WEIGHT.startswith("catalog://")
