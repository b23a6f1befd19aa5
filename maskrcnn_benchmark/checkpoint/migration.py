"""From checkpoint format 2, and the configs that were saved with it, to today's."""

from typing import Any

_RELATION = "MODEL.ROI_RELATION_HEAD"
_HEAD = f"{_RELATION}.PREDICTOR"
_STAGES = f"{_RELATION}.STAGES.NAME"

# Options that format 2 does not have, with the values that its models were built with.
_ADDED_OPTIONS = {
    f"{_RELATION}.GRCNN_MODULE.FORM": "unrectified",
    f"{_RELATION}.GRCNN_MODULE.FREQUENCY_LABELS": "detector",
    f"{_RELATION}.GPSNET_MODULE.FREQUENCY_LABELS": "detector",
    f"{_RELATION}.MSDN_MODULE.FREQUENCY_LABELS": "detector",
    f"{_RELATION}.CAUSAL.CLASS_PRIOR": "sum",
}
_FORMER_DEFAULTS = {
    "INPUT.HORIZONTAL_FLIP_PROB_TRAIN": 0.5,
    f"{_RELATION}.VCTREE.CLASS_PRIOR": "sum",
    f"{_RELATION}.EMBED_DIM": 200,
}
_SUBTREES = {
    "AGRCNNPredictor": "GRCNN_MODULE",
    "GPSNetPredictor": "GPSNET_MODULE",
    "MSDNPredictor": "MSDN_MODULE",
    "CausalAnalysisPredictor": "CAUSAL",
    "VCTreePredictor": "VCTREE",
}


def former_defaults(config: dict[str, Any]) -> dict[str, Any]:
    """The values that a config of format 2 had by default, where today's defaults would give another run."""
    left_at_default = {key: value for key, value in _FORMER_DEFAULTS.items() if config.get(key) == value}
    subtree = f"{_RELATION}.{_SUBTREES.get(config[_HEAD])}."
    former = {}
    for key, value in (left_at_default | _ADDED_OPTIONS).items():
        is_head_option = key.count(".") >= 3
        if not is_head_option or key.startswith(subtree):
            former[key] = value

    # Where such an option makes no difference, the run equals one with today's default.
    if not config.get(f"{subtree}CLASSIFY_OBJECTS"):
        former.pop(f"{subtree}FREQUENCY_LABELS", None)
    if config.get(f"{_RELATION}.CAUSAL.CONTEXT_LAYER") != "vctree":
        former.pop(f"{_RELATION}.CAUSAL.CLASS_PRIOR", None)

    if config["DATASETS.PROTOCOL"]:
        on_open_images = config["DATASETS.PROTOCOL"] == "open_images"
    else:
        on_open_images = any(name.startswith("openimage_v") for name in config["DATASETS.VAL"])
    if config["MODEL.RELATION_ON"] and not config["SOLVER.VAL_METRIC"] and not on_open_images:
        former["SOLVER.VAL_METRIC"] = "R@100"
    return former


def history_of(config: dict[str, Any]) -> tuple[str, ...]:
    """What sets a run of format 2 apart from today's with the same settings."""
    history = []
    if config["MODEL.RELATION_ON"] and config.get(_STAGES) in ("nice", "ietrans"):
        history.append(f"its stages are release 0.2's {config[_STAGES]}, which departs from the authors' code")
    if config.get("PLUGINS"):
        history.append("it began under release 0.2, which kept no record of its plug-ins' source")
    return tuple(history)


def migrate_from_2(content: dict[str, Any], file_name: str) -> None:
    """Bring a checkpoint's content from format 2 to today's, in place.

    Format 2 has no record and no list of the training images, and does not say if its detector was trained.
    """
    config = content["config"]
    kept = former_defaults(config)
    start = config["MODEL.PRETRAINED_DETECTOR_CKPT"] or config["MODEL.WEIGHT"]
    started_from_checkpoint = bool(start) and not start.startswith("catalog://")
    detector_is_trained = not config["MODEL.RELATION_ON"] or started_from_checkpoint
    # Format 2 left the fusion to the loss, which may be a plug-in's. The weights show what that chose.
    fusion = "smoothed" if "fusion.embedding_map.weight" in content["model"] else "sum"
    content["config"] = config | kept | {f"{_RELATION}.PRIOR_FUSION": fusion}
    optimiser = content["training"]["optimiser"]
    optimiser["moments"] = {name.removeprefix("network."): state for name, state in optimiser["moments"].items()}
    content["origin"] = {
        "record": None,
        "kept_defaults": kept,
        "detector_is_trained": detector_is_trained,
        "training_images": None,
    }
    content["saved_as"] = file_name
