"""From what releases 0.2 and 0.3 stored, in checkpoint formats 2 and 3 and in records, to today's."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from maskrcnn_benchmark.checkpoint.content import KeptSettings
from maskrcnn_benchmark.runs.record import RECORD_VERSION, Record, ResultRecord

_RELATION = "MODEL.ROI_RELATION_HEAD"
_HEAD = f"{_RELATION}.PREDICTOR"
_STAGES = f"{_RELATION}.STAGES.NAME"
_RATE = "SOLVER.BASE_LR"
_SCHEDULE = "SOLVER.SCHEDULE.TYPE"
_VAL_AS_TEST = "SOLVER.VAL_AS_TEST"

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

# Where a head's recipe under configs/paper has changed since format 3: the value then, and the value now.
_CHANGED_RECIPES: dict[str, dict[str, tuple[Any, Any]]] = {
    "KERNPredictor": {
        "DTYPE": ("float16", "float32"),
        "SOLVER.IMS_PER_BATCH": (12, 2),
        "SOLVER.ADAM_EPS": (1e-8, 1e-3),
        "SOLVER.WEIGHT_DECAY": (1e-4, 0),
        "SOLVER.WARMUP_ITERS": (500, 0),
        "SOLVER.MAX_ITER": (50_000, 870_000),
        "SOLVER.VAL_PERIOD": (2000, 29_000),
    },
    "DT2Predictor": {
        "INPUT.HORIZONTAL_FLIP_PROB_TRAIN": (0.5, 0),
        "SOLVER.WEIGHT_DECAY": (1e-4, 0),
        "SOLVER.GRAD_NORM_CLIP": (5, 0),
        "SOLVER.WARMUP_ITERS": (500, 0),
        "SOLVER.STEPS": ((), (18_000, 36_000, 54_000)),
        "SOLVER.GAMMA": (0.1, 0.5),
    },
    "RelDNPredictor": {
        "INPUT.MIN_SIZE_TRAIN": ((600,), (800,)),
        "INPUT.MAX_SIZE_TRAIN": (1000, 1333),
        "INPUT.MIN_SIZE_TEST": (600, 800),
        "INPUT.MAX_SIZE_TEST": (1000, 1333),
        f"{_RELATION}.REQUIRE_BOX_OVERLAP": (False, True),
        "TEST.RELATION.REQUIRE_OVERLAP": (False, True),
        "SOLVER.BIAS_LR_FACTOR": (1, 2),
        "SOLVER.GRAD_NORM_CLIP": (5, 0),
        "SOLVER.WARMUP_FACTOR": (0.1, 1 / 3),
    },
    "BGNNPredictor": {f"{_RELATION}.LOSS.SCR.REFERENCE_IMAGES": (4, 6)},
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
    """Bring a checkpoint's content from format 2 to format 3, in place.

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


def migrate_from_3(content: dict[str, Any]) -> None:
    """Bring a checkpoint's content from format 3 to today's, in place."""
    config, origin, training = content["config"], content["origin"], content["training"]
    former = _former_training(config)
    if _validated_with_test_options(config):
        former[_VAL_AS_TEST] = True
    if config["MODEL.RELATION_ON"]:
        recipe, instead_of = _former_recipe(config)
    else:
        recipe, instead_of = _rate_per_image(config), {_RATE: config[_RATE]}
    origin["kept"] = asdict(KeptSettings(origin.pop("kept_defaults") | former, recipe, instead_of))
    if origin["record"]:
        record = upgraded_record(Record.from_dict(origin["record"]))
        origin["record"] = asdict(replace(record, settings={**record.settings, **former}))
    else:  # format 2, whose record is made from its config
        training["history"] = history_of(config) + _departures(config)
    content["config"] = config | former | recipe
    training["schedule"] = {"plateau": training.pop("plateau"), "advances_first": False}


def upgraded_record(record: Record) -> Record:
    """A training record in today's terms."""
    if record.version == RECORD_VERSION:
        return record
    settings = {**record.settings, **_former_training(record.settings)}
    if not settings["MODEL.RELATION_ON"]:
        settings |= _rate_per_image(settings)
    return replace(record, settings=settings, history=record.history + _departures(settings), version=RECORD_VERSION)


def upgraded_result(record: ResultRecord) -> ResultRecord:
    """A result's record in today's terms. Its test does not say with which options the run validated."""
    training = record.training
    if training is None or training.version == RECORD_VERSION:
        return record
    training = upgraded_record(training)
    if training.settings[_SCHEDULE] == "WarmupReduceLROnPlateau" and _validated_with_test_options(record.settings):
        doubt = "its plateau may have followed validation with the options of its test; test it again to tell"
        training = replace(training, history=(*training.history, doubt))
    return replace(record, training=training)


def _rate_per_image(config: Mapping[str, Any]) -> dict[str, Any]:
    """Format 3 did not multiply a detector's rate by the batch size."""
    return {_RATE: config[_RATE] / config["SOLVER.IMS_PER_BATCH"]}


def _former_training(config: Mapping[str, Any]) -> dict[str, Any]:
    """The values with which today's options train as format 3 did, where their defaults would not."""
    if not config["MODEL.RELATION_ON"]:
        return {f"{_RELATION}.ADD_GTBOX_TO_PROPOSAL_IN_TRAIN": True}
    head, former = config[_HEAD], {}
    pools_features = config["MODEL.BACKBONE.CONV_BODY"] != "none"
    if head == "IMPPredictor" and pools_features:
        former["IMP.MASK_LR_FACTOR"] = config[f"{_RELATION}.IMP.FEATURE_LR_FACTOR"]
    if head == "KERNPredictor" and pools_features:
        former["KERN_MODULE.MLP_LR_FACTOR"] = 1.0
    if head == "KERNPredictor" and not config[f"{_RELATION}.USE_GT_OBJECT_LABEL"]:
        former["KERN_MODULE.PRIOR_LABELS"] = "predicted"
    if head == "DT2Predictor":
        former |= {"DT2.TRAIN_EARLY_STAGES": True, "DT2.TRAIN_BATCH_NORM": False}
    if config.get(_STAGES) == "acbs":
        former["STAGES.ACBS.HALVING_EPOCHS"] = 20
    return {f"{_RELATION}.{key}": value for key, value in former.items()}


def _validated_with_test_options(config: Mapping[str, Any]) -> bool:
    if not config["MODEL.RELATION_ON"]:
        return False
    if config[_HEAD] == "SquatPredictor":
        squat = f"{_RELATION}.SQUAT"
        return any(config[f"{squat}.TEST_{share}"] != config[f"{squat}.{share}"] for share in ("RHO", "BETA"))
    return config[_HEAD] == "CausalAnalysisPredictor" and config[f"{_RELATION}.CAUSAL.EFFECT_TYPE"] != "none"


def _former_recipe(config: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The run's values that its shipped recipe no longer has, and what that has instead."""
    recipe, instead_of = {}, {}
    for key, (then, now) in _CHANGED_RECIPES.get(config[_HEAD], {}).items():
        if config.get(key, then) == then:
            recipe[key], instead_of[key] = then, now
    if recipe:
        recipe["MODEL.WEIGHT"] = config["MODEL.WEIGHT"]  # KERN's tasks now start from one another
    return recipe, instead_of


def _departures(config: Mapping[str, Any]) -> tuple[str, ...]:
    """How format 3 trained otherwise than the authors' code, where no setting says so."""
    if not config["MODEL.RELATION_ON"]:
        has_milestones = config[_SCHEDULE] == "WarmupMultiStepLR"
        return ("its schedule runs a step late, as before release 0.4",) if has_milestones else ()
    head = config[_HEAD]
    has_tree = head == "CausalAnalysisPredictor" and config[f"{_RELATION}.CAUSAL.CONTEXT_LAYER"] == "vctree"
    if has_tree or head in ("IMPPredictor", "VCTreePredictor"):
        return ("its first weights were drawn as before release 0.4",)
    return ()
