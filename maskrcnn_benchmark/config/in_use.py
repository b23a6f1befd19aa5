"""The settings that a config puts to use, and the method's name.

These functions take plain values, so they also serve a saved config whose plug-ins are not loaded.
"""

from collections.abc import Callable
from dataclasses import dataclass

from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.keys import Key, Role, general_keys
from maskrcnn_benchmark.config.schema import BODY, FUSION, RELATION, TRAINED_PARTS, Flat
from maskrcnn_benchmark.data.catalog import NAMES
from maskrcnn_benchmark.structures.annotations import Task

_SCHEDULE = "SOLVER.SCHEDULE.TYPE"


@dataclass(frozen=True)
class Condition:
    """What must hold for a key to have an effect."""

    need: str  # in words that can follow both "needs" and "has no effect without"
    holds: Callable[[Flat], bool]


def _has_relations(values: Flat) -> bool:
    return Task.DETECTION not in schema.kind_in(values).tasks


def _has_head(values: Flat) -> bool:
    return schema.kind_in(values).has_head


def _has_perception(values: Flat) -> bool:
    return schema.kind_in(values).has_perception


def _trains_detector(values: Flat) -> bool:
    return _has_perception(values) and not _has_head(values)


def _perception(values: Flat) -> str:
    return schema.PERCEPTION.name_in(values) if _has_perception(values) else ""


def _works_per_object(values: Flat) -> bool:
    name = _perception(values)
    return name in schema.PERCEPTION.registry and schema.PERCEPTION.registry[name].part.works_per_object


def _has_fpn(values: Flat) -> bool:
    return _has_perception(values) and values[BODY].endswith("-FPN")


def _perceives_with_hub(values: Flat) -> bool:
    return _has_perception(values) and schema.runs_hub_detector(values)


def _may_have_maps(values: Flat) -> bool:
    if not _has_perception(values) or _works_per_object(values):
        return False
    return values[BODY] != "none" or _perception(values) != "backbone"


def _is_sgdet(values: Flat) -> bool:
    return _has_head(values) and not values[f"{RELATION}.USE_GT_BOX"]


def _head_has_body(values: Flat) -> bool:
    name = values[schema.HEAD.key]
    return _has_head(values) and name in schema.HEAD.registry and schema.HEAD.registry[name].part.has_body


def _trains(*parts: str) -> Condition:
    need = f"SGDet with {TRAINED_PARTS} {' or '.join(parts)}"
    return Condition(need, lambda values: schema.detects_with_hub(values) and values[TRAINED_PARTS] in parts)


def _schedule(name: str) -> Condition:
    return Condition(f"{_SCHEDULE} {name}", lambda values: values[_SCHEDULE] == name)


# By the `when` of a key's declaration.
CONDITIONS = {
    "sgb_kind": Condition("MODEL.NAME auto", lambda values: schema.KIND.name_in(values) in schema.SGB_KINDS.values()),
    "relations": Condition("a model that predicts relations", _has_relations),
    "head": Condition(f"a two-stage model ({schema.SGB_SWITCH} True)", _has_head),
    "perception": Condition("a two-stage model or Faster R-CNN", _has_perception),
    "detector_training": Condition(
        f"a Faster R-CNN that is trained alone ({schema.SGB_SWITCH} False)", _trains_detector
    ),
    "pixels": Condition("a backbone's feature maps (a Hub detector gives none)", _may_have_maps),
    "resized": Condition(
        "a model that lets INPUT resize its images (a Hub detector and box_averages choose their own size)",
        lambda values: not _works_per_object(values),
    ),
    "box_averages": Condition(
        "a timm backbone, either beside a Hub detector or with MODEL.PERCEPTION.NAME box_averages",
        lambda values: _works_per_object(values) and values[BODY] != "none",
    ),
    "detector": Condition("a Faster R-CNN (a CONV_BODY that ends in -FPN)", _has_fpn),
    "hub": Condition(schema.HUB_DETECTOR, lambda values: _perception(values) == "hub"),
    "hub_detector": Condition("a Hub detector that is run, in SGDet or with TOKENS True", _perceives_with_hub),
    "hub_boxes": Condition("SGDet on the boxes of a Hub detector", schema.detects_with_hub),
    "trained_top": _trains("top", "all"),
    "trained_trunk": _trains("all"),
    "any_detector": Condition(
        "a Faster R-CNN or a Hub detector", lambda values: _has_fpn(values) or _perceives_with_hub(values)
    ),
    "pooled_relations": Condition(
        "a relation head on a backbone's feature maps (a Hub detector gives none)",
        lambda values: _has_head(values) and _may_have_maps(values),
    ),
    "sgdet": Condition("SGDet with a two-stage model", _is_sgdet),
    "detections": Condition(
        "SGDet with a two-stage model, or a Faster R-CNN that is trained alone",
        lambda values: _is_sgdet(values) or _trains_detector(values),
    ),
    "validation": Condition("SOLVER.TO_VAL True", lambda values: values["SOLVER.TO_VAL"]),
    "head_with_body": Condition("a head that has a ResNet of its own, as DT2 does", _head_has_body),
    "adam": Condition("SOLVER.OPTIMIZER AdamW", lambda values: values["SOLVER.OPTIMIZER"] == "AdamW"),
    "multi_step": _schedule("WarmupMultiStepLR"),
    "cosine": _schedule("WarmupCosineLR"),
    "plateau": _schedule("WarmupReduceLROnPlateau"),
}


def _unmet_condition(values: Flat, name: str) -> Condition | None:
    condition = CONDITIONS.get(general_keys()[name].when)
    if condition is None or condition.holds(values) or name in schema.kind_in(values).borrowed_keys:
        return None
    return condition


def unused_options(values: Flat) -> dict[str, str]:
    """The options of the parts that are not in use, each with the setting that would put it to use."""
    unused: dict[str, str] = {}
    for seam in schema.SEAMS:
        condition = _unmet_condition(values, seam.key)
        for name in seam.registry:
            options = seam.options(seam.registry[name])
            if name != seam.name_in(values):
                unused |= dict.fromkeys(options, f"{seam.key} {name}")
            elif condition:
                unused |= dict.fromkeys(options, condition.need)
    return unused


def unused_keys(values: Flat) -> dict[str, str]:
    """The `unused_options`, and the general keys whose condition does not hold, each with what it needs."""
    unused = unused_options(values)
    for name in general_keys():
        if condition := _unmet_condition(values, name):
            unused[name] = condition.need
    return unused


def keys_in_use(values: Flat, roles: Role) -> dict[str, Key]:
    """The declarations of the keys that have an effect, and one of `roles`."""
    declared = schema.declarations()
    unused = unused_keys(values)
    in_use = {}
    for name, value in values.items():
        key = declared.get(name) or _option_of_absent_plugin(name, value)
        if key.role & roles and name not in unused:
            in_use[name] = key
    return in_use


def _option_of_absent_plugin(name: str, value: object) -> Key:
    """A declaration for a key of a saved config that no loaded part declares. Its place shows its role."""
    node = name.rsplit(".", 2)[0]
    for seam in schema.SEAMS:
        if seam.node == node:
            return Key(value, seam.role)
    return Key(value, Role.NONE)


def settings_in_use(values: Flat, roles: Role) -> Flat:
    """The values of the `keys_in_use`, with what an empty one stands for. Keys of files are left out."""
    values = schema.defaults() | values
    values["SOLVER.VAL_METRIC"] = validation_metric(values)
    for seam in (schema.KIND, schema.PERCEPTION):
        values[seam.key] = seam.name_in(values)
    loss = values[schema.LOSS.key]
    if not values[FUSION] and loss in schema.LOSS.registry:
        values[FUSION] = schema.LOSS.registry[loss].part.default_fusion
    return {name: values[name] for name, key in keys_in_use(values, roles).items() if not key.file}


def validation_metric(values: Flat) -> str:
    """The metric that picks the best checkpoint.

    R@100 would pick a debiasing method's most biased checkpoint, so by default those go by F@100.
    """
    if values["SOLVER.VAL_METRIC"]:
        return values["SOLVER.VAL_METRIC"]
    if not _has_relations(values):
        return "mAP@0.5"
    if validates_on_open_images(values):
        return "score_wtd"
    is_plain = all(values[seam.key] == general_keys()[seam.key].default for seam in _debiasing_seams(values))
    return "R@100" if is_plain else "F@100"


def _debiasing_seams(values: Flat) -> list[schema.Seam]:
    """Those that this model of relations has."""
    of_heads = (schema.STAGES, schema.LOSS, schema.SCORER)
    return [schema.SAMPLER, *(seam for seam in of_heads if schema.uses(values, seam.key))]


def validates_on_open_images(values: Flat) -> bool:
    if values["DATASETS.PROTOCOL"]:
        return values["DATASETS.PROTOCOL"] == "open_images"
    names = values["DATASETS.VAL"]
    if not names:
        return False
    return names[0] in NAMES and names[0].startswith("openimage_")


def method_name(settings: Flat) -> str:
    """The head, or else the kind of model, and each other part that is not the default, such as "MOTIFS + SCR"."""
    if _has_head(settings):
        seams = [schema.HEAD, *_debiasing_seams(settings)]
    else:
        seams = [schema.KIND, *_debiasing_seams(settings)] if _has_relations(settings) else [schema.KIND]
        settings = settings | {schema.KIND.key: schema.KIND.name_in(settings)}
    declared = schema.declarations()
    titles = []
    for seam in seams:
        default = declared[seam.key].default
        name = settings.get(seam.key, default)
        if name not in seam.registry:
            titles.append(name)
        elif seam is schema.HEAD:
            titles += [seam.registry[name].title, *_test_time_choices(settings)]
        elif name != default:
            titles.append(seam.registry[name].title)
    return " + ".join(titles)


def _test_time_choices(settings: Flat) -> list[str]:
    """The head's named choices that only a test reads, such as TDE, unless they are defaults."""
    options = schema.HEAD.keys(schema.HEAD.registry[settings[schema.HEAD.key]])
    at_test = {name: key for name, key in options.items() if key.role is Role.TEST and key.choices}
    return [str(settings[name]) for name, key in at_test.items() if settings[name] != key.default]


def head_choices(settings: Flat) -> Flat:
    """The head's options that pick one of several designs."""
    head = settings.get(schema.HEAD.key, "")
    if head not in schema.HEAD.registry:
        return {}
    options = schema.HEAD.keys(schema.HEAD.registry[head])
    designs = [name for name, key in options.items() if key.choices and key.role is not Role.TRAINING]
    return {name: settings[name] for name in designs if name in settings}
