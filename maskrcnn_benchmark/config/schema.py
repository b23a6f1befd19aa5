"""All keys and their defaults: those of defaults.yaml, and the options of every registered part."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

from yacs.config import CfgNode

from maskrcnn_benchmark.config.keys import AUTO, Key, Role, general_keys
from maskrcnn_benchmark.data.sampler import SAMPLERS
from maskrcnn_benchmark.debias.loss import LOSSES
from maskrcnn_benchmark.debias.scorer import SCORERS
from maskrcnn_benchmark.debias.stages import STAGED_METHODS
from maskrcnn_benchmark.modeling.relation.head import HEADS
from maskrcnn_benchmark.structures.annotations import Task
from maskrcnn_benchmark.structures.errors import blame
from maskrcnn_benchmark.structures.registry import Entry, Option, Registry

RELATION = "MODEL.ROI_RELATION_HEAD"
FIRST_MODEL = f"{RELATION}.STAGES.FIRST_MODEL"

Flat = dict[str, Any]  # by dotted key


@dataclass(frozen=True)
class Seam:
    """A kind of part, and its place in the config."""

    registry: Registry[Any]
    node: str  # holds the key that names the part, and each part's subtree
    role: Role  # of its parts' options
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

    def keys(self, entry: Entry[Any]) -> dict[str, Key]:
        """The part's options, declared as the general keys are."""
        read_at_test = getattr(entry.part, "inference_options", ())
        keys = {}
        for name, option in self.options(entry).items():
            role = Role.TEST if option.argument in read_at_test else self.role
            keys[name] = Key(option.default, role, choices=option.choices, bounds=option.bounds)
        return keys


HEAD = Seam(HEADS, RELATION, Role.MODEL, "PREDICTOR")
LOSS = Seam(LOSSES, f"{RELATION}.LOSS", Role.TRAINING)
SAMPLER = Seam(SAMPLERS, f"{RELATION}.SAMPLER", Role.TRAINING)
SCORER = Seam(SCORERS, "TEST.RELATION.SCORER", Role.TEST)
STAGES = Seam(STAGED_METHODS, f"{RELATION}.STAGES", Role.TRAINING)
SEAMS = (HEAD, LOSS, SAMPLER, SCORER, STAGES)


def declarations() -> dict[str, Key]:
    """Every key's declaration, by dotted key."""
    declared = dict(general_keys())
    for seam in SEAMS:
        for name in seam.registry:
            declared |= seam.keys(seam.registry[name])
    return declared


def defaults() -> Flat:
    return {name: key.default for name, key in declarations().items()}


def with_automatic_values(values: Flat) -> Flat:
    """Fill in what follows from the config alone. Mirroring follows from the data, and stays automatic."""
    width = f"{RELATION}.EMBED_DIM"
    if values[width] != AUTO:
        return values
    with blame(HEAD.key):
        return values | {width: HEADS[values[HEAD.key]].part.default_embed_dim}


def machine_keys() -> set[str]:
    """How one machine was set up says nothing about another."""
    return {name for name, key in general_keys().items() if key.role is Role.MACHINE}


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
