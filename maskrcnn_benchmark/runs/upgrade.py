"""From what earlier releases stored to today's form. No other file knows of those releases.

Release 0.2 wrote checkpoints of format 2, and no records. Release 0.3 wrote format 3 and records of version 1,
release 0.4 format 4 and version 2, release 0.5 format 5 and version 3, and release 0.6 format 6.
"""

import re
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from maskrcnn_benchmark.common.digests import data_digest
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.files import read_json
from maskrcnn_benchmark.runs.record import (
    RECORD_VERSION,
    TEST_SET,
    TRAINING_SET,
    VALIDATION_SET,
    WEIGHTS,
    Content,
    ResultRecord,
)

CHECKPOINT_VERSION = 7

Stored = dict[str, Any]

_RELATION = "MODEL.ROI_RELATION_HEAD"
_KIND = "MODEL.NAME"
_HEAD = f"{_RELATION}.PREDICTOR"
_STAGES = f"{_RELATION}.STAGES.NAME"
_RATE = "SOLVER.BASE_LR"
_SCHEDULE = "SOLVER.SCHEDULE.TYPE"
_VAL_AS_TEST = "SOLVER.VAL_AS_TEST"
_HUB = "MODEL.HUB_DETECTOR"
_READY = "sgg://ready"

# Settings that format 5 does not have, with the values by which its models ran.
_UNTRAINED_DETECTOR = {f"{_HUB}.TRAIN": "none", f"{_HUB}.PRECISION": "float32"}
_GEOMETRY = f"{_RELATION}.LIGHT.CHECK_GEOMETRY"
# Where configs/photos.yaml has changed since: the value then, and the value now.
_CHANGED_PHOTOS = {
    f"{_HUB}.TRAIN": ("none", "top"),
    "MODEL.ROI_HEADS.SCORE_THRESH": (0.01, 0.001),
    "MODEL.ROI_HEADS.NMS": (0.4, 0.5),
    "SOLVER.MAX_ITER": (400, 800),
}
# Likewise for configs/photos_fine_tune.yaml, since format 6.
_CHANGED_SAMPLING = {f"{_RELATION}.POSITIVE_FRACTION": (0.25, 0.04)}
_CHANGED_SOLVER = {_RATE: (1e-5, 2e-5), "SOLVER.MAX_ITER": (200, 60), "SOLVER.WARMUP_ITERS": (50, 10)}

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

# Results before release 0.5 do not name their method. These are the titles of the parts that there were, by the key
# that names each, in the order of a method's name. A default has none, and any other part goes by its own name.
_TITLES = {
    _HEAD: {
        **{f"{name}Predictor": name for name in "BGNN DRM DT2 KERN Light MSDN Neighbours RelDN SHA VCTree".split()},
        "AGRCNNPredictor": "G-RCNN",
        "CausalAnalysisPredictor": "Causal",
        "FrequencyPredictor": "FREQ",
        "GPSNetPredictor": "GPS-Net",
        "IMPPredictor": "IMP+",
        "MotifPredictor": "MOTIFS",
        "PrototypeEmbeddingNetwork": "PE-Net",
        "REACTPlusPlusPredictor": "REACT++",
        "SGTransformerPredictor": "SG-Transformer",
        "SquatPredictor": "SQUAT",
        "TransformerPredictor": "Transformer",
    },
    f"{_RELATION}.CAUSAL.EFFECT_TYPE": {"none": ""},
    f"{_RELATION}.SAMPLER.NAME": {"uniform": "", "bilevel": "bi-level resampling"},
    _STAGES: {
        "single": "",
        "acbs": "ACBS",
        "bpl_sa": "BPL-SA",
        "drm": "DRM transfer",
        "ietrans": "IETrans",
        "nice": "NICE",
    },
    f"{_RELATION}.LOSS.NAME": {
        **{name: name.upper() for name in ("eicr", "gcl", "pcpl", "scr")},
        "cross_entropy": "",
        "class_balanced": "class-balanced",
        "cogtree": "CogTree",
        "mean_teacher": "mean teacher",
        "median_reweight": "Rwt",
        "ppdl": "PPDL (approximate)",
        "react": "REACT loss",
        "reweight": "Reweight",
    },
    "TEST.RELATION.SCORER.NAME": {
        "softmax": "",
        "dlfe": "DLFE",
        "image_mixture": "image mixture",
        "logit_adjustment": "logit adjustment",
    },
}

# What a file of `sgg score` had in release 0.2.
_SCORES_KEYS = {"metrics", "task", "protocol", "split", "images"}
_OTHER_SCORES_KEYS = """
    images_scored images_scored_zero_shot zero_shot_source groups_source absent_predicates predicates predicate_counts
    predicate_groups per_predicate pairs_cut_to
""".split()
_SCORES_METRIC = re.compile(
    r"((ng-)?(R|mR|F|zR)|A|(present|head|body|tail)-mR)@(20|50|100)"  # Visual Genome
    r"|(wm|m)?AP_(rel|phr)|score_wtd|score_unweighted"  # Open Images
    r"|mAP@0\.5"
)


def upgrade(content: Stored, path: Path) -> Stored:
    """Bring what was read from `path` up to date, in place, and return it.

    It is a checkpoint, an exported model's config.json, a run's record.json, a test's metrics.json or details.json, or
    a curve. An entry that it lacks raises KeyError.
    """
    if "weights_digest" in content:
        content["settings"].setdefault(_KIND, "auto")
        content["settings"] = _UNTRAINED_DETECTOR | content["settings"]
        content.setdefault("seen_names", {"objects": (), "predicates": ()})
        _upgrade_training_record(content["record"])
    elif "format_version" in content:
        _upgrade_checkpoint(content, path)
    elif "inputs" in content:
        _upgrade_training_record(content)
    elif "confusion" in content:
        if "cost" in content and "parameters_with_frozen" not in content["cost"]:
            content["cost"]["parameters_with_frozen"] = content["cost"].pop("parameters")
    else:
        _upgrade_result(content, path)
    return content


def is_unlisted_output(path: Path, command: str) -> bool:
    """Whether the file is the --output of `sgg score` or `sgg compare`, as a release that listed none has left it.

    From release 0.3 on, it held a digest of itself. Before that, it is known by its keys.
    """
    try:
        content = read_json(path)
    except InputError:
        return False
    if not isinstance(content, dict) or ("a" in content) != (command == "compare"):
        return False
    if "content_digest" in content:
        return content.pop("content_digest") == data_digest(content)
    if not _SCORES_KEYS <= content.keys() <= _SCORES_KEYS.union(_OTHER_SCORES_KEYS):
        return False
    sections = (content["metrics"], content.get("per_predicate", {}))
    return all(isinstance(section, dict) and all(map(_SCORES_METRIC.fullmatch, section)) for section in sections)


def _upgrade_checkpoint(content: Stored, path: Path) -> None:
    version = content["format_version"]
    if version == 2:
        _from_format_2(content, path.name)
    if version <= 3:
        _from_format_3(content)
    if version <= 4:
        _from_format_4(content)
    if version <= 5:
        _from_format_5(content)
    if version <= 6:
        _from_format_6(content)
    if version == 2:
        _add_records_to_checkpoint(content)


def _from_format_2(content: Stored, file_name: str) -> None:
    """Format 2 has no list of the training images, and does not say if its detector was trained."""
    config = content["config"]
    kept = _former_defaults(config)
    start = config["MODEL.PRETRAINED_DETECTOR_CKPT"] or config["MODEL.WEIGHT"]
    started_from_checkpoint = bool(start) and not start.startswith("catalog://")
    # It left the fusion to the loss, which may be a plug-in's. The weights show what that chose.
    fusion = "smoothed" if "fusion.embedding_map.weight" in content["model"] else "sum"
    content["config"] = config | kept | {f"{_RELATION}.PRIOR_FUSION": fusion}
    optimiser = content["training"]["optimiser"]
    optimiser["moments"] = {name.removeprefix("network."): state for name, state in optimiser["moments"].items()}
    content["origin"] = {
        "record": None,
        "kept_defaults": kept,
        "detector_is_trained": not _has_relations(config) or started_from_checkpoint,
        "training_images": None,
    }
    content["saved_as"] = file_name


def _from_format_3(content: Stored) -> None:
    config, origin, training = content["config"], content["origin"], content["training"]
    former = _former_training(config)
    if _validated_with_test_options(config):
        former[_VAL_AS_TEST] = True
    if _has_relations(config):
        recipe, instead_of = _former_recipe(config)
    else:
        recipe, instead_of = _rate_per_image(config), {_RATE: config[_RATE]}
    origin["kept"] = {"defaults": origin.pop("kept_defaults") | former, "recipe": recipe, "instead_of": instead_of}
    if origin["record"]:
        _upgrade_training_record(origin["record"])
        origin["record"]["settings"] |= former
    content["config"] = config | former | recipe
    training["schedule"] = {"plateau": training.pop("plateau"), "advances_first": False}
    training.setdefault("skips", {})


def _from_format_4(content: Stored) -> None:
    origin = content["origin"]
    content["config"][_KIND] = "auto"
    _upgrade_training_record(origin["record"])
    origin["seen"] = {"names": {"objects": (), "predicates": ()}}
    if (marks := origin.pop("training_images")) is not None:
        origin["seen"]["training"] = marks


def _from_format_5(content: Stored) -> None:
    """A Hub detector was never trained, and the shipped configs that have one now train its top."""
    config, origin = content["config"], content["origin"]
    # configs/photos.yaml names a text encoder, and no paper's recipe does.
    if config.get("TEXT_ENCODER") or (config.get(f"{_HUB}.NAME") and not origin["kept"]["recipe"]):
        recipe, instead_of = _former_values(config, _CHANGED_PHOTOS)
        if config["MODEL.WEIGHT"] and config[_HEAD] == "LightPredictor":  # as under configs/photos_fine_tune.yaml
            recipe[_GEOMETRY] = False
        origin["kept"] |= {"recipe": recipe, "instead_of": instead_of}
    config |= _UNTRAINED_DETECTOR
    _upgrade_record(origin["record"])
    _upgrade_record(content["training"].get("validation"))


def _from_format_6(content: Stored) -> None:
    """configs/photos_fine_tune.yaml has another recipe now."""
    config, kept = content["config"], content["origin"]["kept"]
    if not config["MODEL.WEIGHT"] or config[_HEAD] != "LightPredictor":
        return
    recipe, instead_of = _former_values(config, _CHANGED_SAMPLING)
    kept["recipe"] |= recipe
    kept["instead_of"] = kept["instead_of"] or instead_of  # an older run may be of photos.yaml, and is known already
    recipe, instead_of = _former_values(config, _CHANGED_SOLVER)
    if _RATE in recipe:  # which no other shipped config had
        kept["recipe"] |= recipe
        kept["instead_of"] |= instead_of


def _add_records_to_checkpoint(content: Stored) -> None:
    """They are made from its config. Of the data, format 2 knows only the training annotations by content."""
    from maskrcnn_benchmark.config import config_records  # it imports torch, which newer results do without

    config, training = content["config"], content["training"]
    record = config_records.named_training_record(config)
    counts = content["statistics"]["predicate_counts"][1:].tolist()
    digests = {"annotations": training["annotations"], "counts": data_digest(counts)}
    inputs = {**record.inputs, TRAINING_SET: Content(record.inputs[TRAINING_SET].name, digests)}
    content["origin"]["record"] = asdict(
        replace(record, inputs=inputs, history=_history_of(config) + _departures(config))
    )
    training["validation"] = None
    if config["SOLVER.TO_VAL"] and config[VALIDATION_SET]:
        test = config_records.named_test_record(config, {VALIDATION_SET: config_records.named(config[VALIDATION_SET])})
        training["validation"] = asdict(config_records.for_validation(test, config))


def _upgrade_training_record(record: Stored | None) -> None:
    if record and record.get("version", 1) == 1:
        settings = record["settings"]
        settings |= _former_training(settings)
        if not _has_relations(settings):
            settings |= _rate_per_image(settings)
        record["history"] = (*record["history"], *_departures(settings))
    _upgrade_record(record)


def _upgrade_record(record: Stored | None) -> None:
    """Before version 3 there were only two kinds of model, and before version 4 a Hub detector had one way to run."""
    if not record or record.get("version", 1) >= RECORD_VERSION:
        return
    settings = record["settings"]
    if record.get("version", 1) < 3:
        settings[_KIND] = "two_stage" if _has_relations(settings) else "faster_rcnn"
    if f"{_HUB}.PROMPTS" in settings:
        settings[f"{_HUB}.PRECISION"] = "float32"
        if _RATE in settings and not settings[f"{_RELATION}.USE_GT_BOX"]:  # it is a training's, for SGDet
            settings[f"{_HUB}.TRAIN"] = "none"
    if settings.get(_HEAD) == "LightPredictor" and _RATE not in settings:
        settings[_GEOMETRY] = False
    _note_former_ready_model(record)
    record["version"] = RECORD_VERSION


def _note_former_ready_model(record: Stored) -> None:
    """Release 0.6 has another model under that name, which is no change to a run that has read the former one.

    The digest moves into the history, so that the run is still not averaged with one that starts from today's.
    """
    for key, content in record["inputs"].items():
        if content["name"] == _READY and "weights" in content["digests"]:
            note = f"its {key} was an earlier release's ready model ({content['digests']['weights'][:8]})"
            record["history"] = (*record["history"], note)
            content["digests"] = {}


def _upgrade_result(content: Stored, path: Path) -> None:
    """A file of `sgg score` has no record, and gets none."""
    if "record" not in content and "weights" in content:
        _add_record_to_result(content, path)
    if "record" not in content:
        return
    training, test = content["record"]["training"], content["record"]["test"]
    is_version_1 = bool(training) and training.get("version", 1) == 1
    _upgrade_training_record(training)
    _upgrade_record(test)
    if "metrics" in content and "method" not in content:
        content["method"] = _method_title((training["settings"] if training else {}) | test["settings"])
        _add_marks(content)
    had_plateau = is_version_1 and training["settings"][_SCHEDULE] == "WarmupReduceLROnPlateau"
    if had_plateau and _validated_with_test_options(training["settings"] | test["settings"]):
        doubt = "its plateau may have followed validation with the options of its test; test it again to tell"
        training["history"] += (doubt,)


def _add_marks(result: Stored) -> None:
    """Before release 0.5 a test did not look for validation images, missing detections or a random backbone.

    Its record still shows if the test set itself chose the checkpoint or steered the rate.
    """
    result["has_all_marks"] = False
    record = ResultRecord.from_dict(result["record"])
    validation = record.training.inputs.get(VALIDATION_SET) if record.training else None
    if validation and validation.name and not validation.differing_aspects(record.test.inputs[TEST_SET]):
        result["validation_images"] = result["images"]


def _method_title(settings: Mapping[str, Any]) -> str:
    if not _has_relations(settings):
        return "Faster R-CNN"
    titles = [titles.get(settings[key], settings[key]) for key, titles in _TITLES.items() if key in settings]
    return " + ".join(title for title in titles if title)


def _add_record_to_result(content: Stored, path: Path) -> None:
    """Release 0.2 saved a config instead: in a curve, or beside a result. Its inputs are known by their names only."""
    from maskrcnn_benchmark.config import config_records, run_folder, schema

    if "settings" in content:
        saved = schema.flatten(content["settings"])
    elif path.with_name(run_folder.SAVED_CONFIG).is_file():
        saved = run_folder.read_saved_config(path.with_name(run_folder.SAVED_CONFIG))
    else:
        return
    values = schema.defaults() | saved
    values |= _former_defaults(values)
    weights = Path(content["weights"])
    if Path(values["MODEL.WEIGHT"]).expanduser() in (weights, weights.parent):
        values["MODEL.WEIGHT"] = ""  # it names what was tested, not where training started
    tested = {WEIGHTS: Content(weights.name), TEST_SET: Content(content.get("split", ""))}
    test = config_records.named_test_record(values, tested)
    if content.get("step", 0) is None:  # another framework's checkpoint
        content["record"] = ResultRecord(None, test).to_dict()
        return
    training = config_records.named_training_record(values)
    inputs = dict(training.inputs)
    if counts := content.get("training_counts"):
        inputs[TRAINING_SET] = Content(inputs[TRAINING_SET].name, {"counts": data_digest(counts)})
    training = replace(training, inputs=inputs, history=_history_of(values), version=1)
    content["record"] = config_records.result_record(training, test).to_dict()


def _has_relations(config: Mapping[str, Any]) -> bool:
    return config["MODEL.RELATION_ON"]


def _former_defaults(config: dict[str, Any]) -> dict[str, Any]:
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
    if _has_relations(config) and not config["SOLVER.VAL_METRIC"] and not on_open_images:
        former["SOLVER.VAL_METRIC"] = "R@100"
    return former


def _history_of(config: dict[str, Any]) -> tuple[str, ...]:
    """What sets a run of format 2 apart from today's with the same settings."""
    history = []
    if _has_relations(config) and config.get(_STAGES) in ("nice", "ietrans"):
        history.append(f"its stages are release 0.2's {config[_STAGES]}, which departs from the authors' code")
    if config.get("PLUGINS"):
        history.append("it began under release 0.2, which kept no record of its plug-ins' source")
    return tuple(history)


def _rate_per_image(config: Mapping[str, Any]) -> dict[str, Any]:
    """Format 3 did not multiply a detector's rate by the batch size."""
    return {_RATE: config[_RATE] / config["SOLVER.IMS_PER_BATCH"]}


def _former_training(config: Mapping[str, Any]) -> dict[str, Any]:
    """The values with which today's options train as format 3 did, where their defaults would not."""
    if not _has_relations(config):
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
    if not _has_relations(config):
        return False
    if config[_HEAD] == "SquatPredictor":
        squat = f"{_RELATION}.SQUAT"
        return any(config[f"{squat}.TEST_{share}"] != config[f"{squat}.{share}"] for share in ("RHO", "BETA"))
    return config[_HEAD] == "CausalAnalysisPredictor" and config[f"{_RELATION}.CAUSAL.EFFECT_TYPE"] != "none"


def _former_recipe(config: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The `_former_values` under the paper's recipe for the run's head."""
    recipe, instead_of = _former_values(config, _CHANGED_RECIPES.get(config[_HEAD], {}))
    if recipe:
        recipe["MODEL.WEIGHT"] = config["MODEL.WEIGHT"]  # KERN's tasks now start from one another
    return recipe, instead_of


def _former_values(config: Mapping[str, Any], changes: Mapping[str, tuple[Any, Any]]) -> tuple[Stored, Stored]:
    """The run's values that a shipped config no longer has, and what that has instead."""
    recipe, instead_of = {}, {}
    for key, (then, now) in changes.items():
        if config.get(key, then) == then:
            recipe[key], instead_of[key] = then, now
    return recipe, instead_of


def _departures(config: Mapping[str, Any]) -> tuple[str, ...]:
    """How format 3 trained otherwise than the authors' code, where no setting says so."""
    if not _has_relations(config):
        has_milestones = config[_SCHEDULE] == "WarmupMultiStepLR"
        return ("its schedule runs a step late, as before release 0.4",) if has_milestones else ()
    head = config[_HEAD]
    has_tree = head == "CausalAnalysisPredictor" and config[f"{_RELATION}.CAUSAL.CONTEXT_LAYER"] == "vctree"
    if has_tree or head in ("IMPPredictor", "VCTreePredictor"):
        return ("its first weights were drawn as before release 0.4",)
    return ()
