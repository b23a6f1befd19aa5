"""All keys and their defaults: those of defaults.yaml, and the options of every registered part."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from yacs.config import CfgNode

from maskrcnn_benchmark.common.errors import InputError, blame, first_few
from maskrcnn_benchmark.common.registry import Entry, Option, Part, Registry
from maskrcnn_benchmark.config.keys import AUTO, Key, Role, general_keys
from maskrcnn_benchmark.debias.losses.base import LOSSES
from maskrcnn_benchmark.debias.samplers.base import SAMPLERS
from maskrcnn_benchmark.debias.scorers.base import SCORERS
from maskrcnn_benchmark.debias.staged.base import STAGED_METHODS
from maskrcnn_benchmark.loggers.base import LOGGERS
from maskrcnn_benchmark.modeling.heads.base import HEADS
from maskrcnn_benchmark.modeling.models.base import MODELS, Model
from maskrcnn_benchmark.modeling.perception.base import PERCEPTIONS
from maskrcnn_benchmark.structures.annotations import Task

RELATION = "MODEL.ROI_RELATION_HEAD"
FUSION = f"{RELATION}.PRIOR_FUSION"
FIRST_MODEL = f"{RELATION}.STAGES.FIRST_MODEL"
BODY_WEIGHTS = f"{RELATION}.BODY_WEIGHTS"
HUB_DETECTOR = "MODEL.HUB_DETECTOR.NAME"
TOKENS = "MODEL.HUB_DETECTOR.TOKENS"
TRAINED_PARTS = "MODEL.HUB_DETECTOR.TRAIN"
PRECISION = "MODEL.HUB_DETECTOR.PRECISION"
BODY = "MODEL.BACKBONE.CONV_BODY"
TEXT_ENCODER = "TEXT_ENCODER"
WEIGHT = "MODEL.WEIGHT"
DETECTOR_WEIGHTS = "MODEL.PRETRAINED_DETECTOR_CKPT"
DETECTIONS = "DATASETS.DETECTIONS"
ZERO_SHOT = "TEST.ZERO_SHOT_TRIPLETS"
SGB_SWITCH = "MODEL.RELATION_ON"
SGB_KINDS = {True: "two_stage", False: "faster_rcnn"}  # by the value of that switch

Flat = dict[str, Any]  # by dotted key


@dataclass(frozen=True)
class Seam:
    """A kind of part, such as the loss, and its place in the config."""

    registry: Registry[Any]
    node: str  # holds the key that names the part, and each part's subtree
    role: Role  # of its parts' options
    selector: str = "NAME"  # the last part of the key that names the part
    automatic: Callable[[Flat], str] | None = None  # the name that "auto" stands for
    automatic_from: tuple[str, ...] = ()  # the keys that `automatic` reads

    @property
    def key(self) -> str:
        """The dotted key that names the part."""
        return f"{self.node}.{self.selector}"

    def name_in(self, values: Flat) -> str:
        """The name of the part that `values` choose, with "auto" resolved."""
        name = values[self.key]
        if self.automatic and name == AUTO:
            return self.automatic(values)
        return name

    def entry(self, cfg: CfgNode) -> Entry[Any]:
        """The registry's entry for the part that the config names."""
        name = self.name_in({key: lookup(cfg, key) for key in (self.key, *self.automatic_from)})
        with blame(self.key):
            return self.registry[name]

    def is_loaded(self, cfg: CfgNode) -> bool:
        """Whether the part that the config names is registered. A plug-in's is not, unless its file has run."""
        return lookup(cfg, self.key) in self.registry

    def part(self, cfg: CfgNode, name: str = "") -> Part[Any]:
        """The part that the config names, or that of `name`, with its options."""
        entry = self.registry[name] if name else self.entry(cfg)
        return Part(entry.name, entry.part, entry.arguments(lookup(cfg, self.node)))

    def options(self, entry: Entry[Any]) -> dict[str, Option]:
        """The part's options, by dotted key."""
        return {f"{self.node}.{entry.subtree}.{key}": option for key, option in entry.options.items()}

    def keys(self, entry: Entry[Any]) -> dict[str, Key]:
        """The part's options, declared as the general keys are."""
        roles = dict.fromkeys(getattr(entry.part, "inference_options", ()), Role.TEST)
        roles |= dict.fromkeys(getattr(entry.part, "training_options", ()), Role.TRAINING)
        keys = {}
        for name, option in self.options(entry).items():
            role = roles.get(option.argument, self.role)
            keys[name] = Key(option.default, role, choices=option.choices, bounds=option.bounds)
        return keys


def _automatic_kind(values: Flat) -> str:
    return SGB_KINDS[values[SGB_SWITCH]]


def _automatic_perception(values: Flat) -> str:
    if values.get(HUB_DETECTOR):
        return "hub"
    return "faster_rcnn" if values[BODY].endswith("-FPN") else "backbone"


KIND = Seam(MODELS, "MODEL", Role.MODEL, automatic=_automatic_kind, automatic_from=(SGB_SWITCH,))
PERCEPTION = Seam(
    PERCEPTIONS, "MODEL.PERCEPTION", Role.DETECTOR, automatic=_automatic_perception, automatic_from=(HUB_DETECTOR, BODY)
)
HEAD = Seam(HEADS, RELATION, Role.MODEL, "PREDICTOR")
LOSS = Seam(LOSSES, f"{RELATION}.LOSS", Role.TRAINING)
SAMPLER = Seam(SAMPLERS, f"{RELATION}.SAMPLER", Role.TRAINING)
SCORER = Seam(SCORERS, "TEST.RELATION.SCORER", Role.TEST)
STAGES = Seam(STAGED_METHODS, f"{RELATION}.STAGES", Role.TRAINING)
LOGGER = Seam(LOGGERS, "LOGGER", Role.MACHINE)
SEAMS = (KIND, HEAD, LOSS, SAMPLER, SCORER, STAGES, PERCEPTION, LOGGER)
TRAINING_SEAMS = (LOSS, SAMPLER, STAGES, LOGGER)  # testing and predicting do without these


def declarations() -> dict[str, Key]:
    """Every key's declaration, by dotted key."""
    declared = dict(general_keys())
    for seam in SEAMS:
        for name in seam.registry:
            declared |= _keys_of_part(seam, seam.registry[name])
    return declared


@cache
def _keys_of_part(seam: Seam, entry: Entry[Any]) -> dict[str, Key]:
    """Kept, since one command asks for all declarations dozens of times. A part that is redefined has a new entry."""
    return seam.keys(entry)


def defaults() -> Flat:
    return {name: key.default for name, key in declarations().items()}


def with_automatic_values(values: Flat) -> Flat:
    """Fill in what follows from the config alone. Mirroring follows from the data, and stays automatic."""
    width_key = f"{RELATION}.EMBED_DIM"
    if values[width_key] != AUTO:
        return values
    with blame(HEAD.key):
        head = HEADS[values[HEAD.key]].part
    return values | {width_key: head.default_embed_dim}


def resolved(cfg: CfgNode) -> Flat:
    """The config's values, with what one part implies for the model filled in. A checkpoint saves these."""
    values = flatten(cfg)
    values[PERCEPTION.key] = PERCEPTION.name_in(values)
    if has_head(cfg):
        values[FUSION] = fusion_of(cfg)
    return values


def keys_with(role: Role) -> set[str]:
    return {name for name, key in declarations().items() if key.role & role}


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Flat:
    """A nested config's values by dotted key, with lists as tuples."""
    flat: Flat = {}
    for name, value in tree.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{name}.")
        else:
            flat[prefix + name] = tuple(value) if isinstance(value, list) else value
    return flat


def nest(flat: Flat) -> dict[str, Any]:
    """The reverse of `flatten`."""
    tree: dict[str, Any] = {}
    for key, value in flat.items():
        *path, name = key.split(".")
        node = tree
        for section in path:
            node = node.setdefault(section, {})
        node[name] = value
    return tree


def lookup(cfg: CfgNode, key: str) -> Any:
    node = cfg
    for name in key.split("."):
        node = node[name]
    return node


def kind_in(values: Flat) -> type[Model]:
    """The kind of model. For a saved config whose plug-in is not loaded, the base class stands in."""
    name = KIND.name_in(values)
    return MODELS[name].part if name in MODELS else Model


def uses(values: Flat, key: str) -> bool:
    """Whether the kind of model has this key of a two-stage model."""
    kind = kind_in(values)
    return kind.has_head or key in kind.borrowed_keys


def has_head(cfg: CfgNode) -> bool:
    return KIND.entry(cfg).part.has_head


def has_perception(cfg: CfgNode) -> bool:
    return KIND.entry(cfg).part.has_perception


def has_relations(cfg: CfgNode) -> bool:
    return Task.DETECTION not in KIND.entry(cfg).part.tasks


def task_of(cfg: CfgNode) -> Task:
    relation = cfg.MODEL.ROI_RELATION_HEAD
    if not has_relations(cfg):
        return Task.DETECTION
    if not relation.USE_GT_BOX:
        return Task.SGDET
    return Task.PREDCLS if relation.USE_GT_OBJECT_LABEL else Task.SGCLS


def fusion_of(cfg: CfgNode) -> str:
    """How the head's logits and the priors are joined: as the config says, or else as the loss prefers."""
    return cfg.MODEL.ROI_RELATION_HEAD.PRIOR_FUSION or LOSS.entry(cfg).part.default_fusion


def has_frequency(cfg: CfgNode) -> bool:
    """Whether the model has a FREQ table."""
    wanted = HEAD.entry(cfg).part.uses_frequency or fusion_of(cfg) == "smoothed"
    return cfg.MODEL.ROI_RELATION_HEAD.PREDICT_USE_BIAS and wanted


def loss_needs_first_model(cfg: CfgNode) -> bool:
    loss = LOSS.part(cfg)
    return loss.cls.needs_first_model(loss.options)


def loss_has_classifier(cfg: CfgNode) -> bool:
    return LOSS.is_loaded(cfg) and LOSS.entry(cfg).part.classifier_class is not None


def has_first_stage(cfg: CfgNode) -> bool:
    """Whether another model must be trained first, for the staged method or for the loss."""
    return has_head(cfg) and (STAGES.entry(cfg).part.needs_first_model or loss_needs_first_model(cfg))


def has_backbone(cfg: CfgNode) -> bool:
    return has_perception(cfg) and cfg.MODEL.BACKBONE.CONV_BODY != "none"


def reads_pixels(cfg: CfgNode) -> bool:
    if not has_perception(cfg):
        return KIND.entry(cfg).part.reads_pixels
    return has_backbone(cfg) or PERCEPTION.entry(cfg).part.reads_pixels or runs_hub_detector(flatten(cfg))


def caches_features(cfg: CfgNode) -> bool:
    return cfg.MODEL.FEATURE_CACHE.LIMIT_GB > 0 and has_head(cfg) and reads_pixels(cfg)


def works_per_object(cfg: CfgNode) -> bool:
    return has_perception(cfg) and PERCEPTION.entry(cfg).part.works_per_object


def runs_hub_detector(values: Flat) -> bool:
    """Whether training and testing run a detector of the Hub, for its boxes or for its tokens."""
    if HUB_DETECTOR in kind_in(values).borrowed_keys:
        return bool(values[HUB_DETECTOR])
    return detects_with_hub(values) or (_has_hub_detector(values) and values[TOKENS])


def detects_with_hub(values: Flat) -> bool:
    """Whether training and testing take their boxes from a detector of the Hub."""
    return _has_hub_detector(values) and not values[f"{RELATION}.USE_GT_BOX"] and not values[DETECTIONS]


def _has_hub_detector(values: Flat) -> bool:
    return kind_in(values).has_perception and PERCEPTION.name_in(values) == "hub"


def takes_new_names(cfg: CfgNode) -> bool:
    """Whether the model knows every class and predicate only by the text encoder's vector of its name."""
    if not has_head(cfg) or not cfg.TEXT_ENCODER or not HEAD.entry(cfg).part.name_tables:
        return False
    has_priors = has_frequency(cfg) or fusion_of(cfg) == "smoothed"
    has_classifier = task_of(cfg) is Task.SGCLS or uses_faster_rcnn(cfg) or loss_has_classifier(cfg)
    is_plain = cfg.MODEL.ROI_RELATION_HEAD.STAGES.NAME == "single" and not SCORER.entry(cfg).part.observes
    return is_plain and not has_priors and not has_classifier and PERCEPTION.part(cfg).is_built_in


def uses_faster_rcnn(cfg: CfgNode) -> bool:
    return has_perception(cfg) and PERCEPTION.entry(cfg).name == "faster_rcnn"


def finds_boxes(cfg: CfgNode) -> bool:
    if not has_perception(cfg):
        return not all(task.boxes_given for task in map(Task, KIND.entry(cfg).part.tasks))
    return PERCEPTION.entry(cfg).part.finds_boxes


def wants_imagenet(cfg: CfgNode) -> bool:
    return cfg.MODEL.WEIGHT.startswith("catalog://")


def full_key(key: str) -> str:
    """The key that ends so, where only one does. Any other text stays as it is."""
    declared = declarations()
    if key in declared:
        return key
    fitting = [name for name in declared if name.endswith(f".{key}")]
    if len(fitting) > 1:
        raise InputError(f"{key} may be {first_few(fitting, 6, ' or ')}; write more of it")
    return fitting[0] if fitting else key
