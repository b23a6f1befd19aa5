"""Whether a config fits a checkpoint that was trained with another."""

from collections.abc import Callable
from pathlib import Path

from yacs.config import CfgNode

from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.loading import load_config
from maskrcnn_benchmark.config.schema import RELATION, Flat
from maskrcnn_benchmark.structures.errors import InputError

# Keys that decide what the weights mean. Some change no tensor's shape, so loading alone would not notice.
_DETECTOR = (
    "MODEL.BACKBONE.CONV_BODY", "MODEL.RESNETS.", "MODEL.ROI_BOX_HEAD.", "MODEL.ROI_HEADS.BBOX_REG_WEIGHTS",
    "MODEL.RPN.RPN_MID_CHANNEL", "INPUT.PIXEL_", "INPUT.TO_BGR255",
)  # fmt: skip
_RELATION_MODEL = tuple(
    f"{RELATION}.{name}"
    for name in (
        "PREDICTOR", "PRIOR_FUSION", "PREDICT_USE_", "EMBED_DIM", "CONTEXT_HIDDEN_DIM", "CONTEXT_POOLING_DIM",
        "CONTEXT_OBJ_LAYER", "CONTEXT_REL_LAYER", "POOLING_ALL_LEVELS", "PAIR_GEOMETRY",
    )
)  # fmt: skip
# Keys that have no bearing on the steps already taken, or that say where files are.
_FREE_ON_RESUME = (
    "OUTPUT_DIR", "PLUGINS", "DETECTED_SGG_DIR", "DTYPE", *schema.OF_THE_MACHINE,
    "DATASETS.", "TEST.", "INPUT.MIN_SIZE_TEST", "INPUT.MAX_SIZE_TEST",
    "SOLVER.MAX_ITER", "SOLVER.TO_VAL", "SOLVER.PRE_VAL", "SOLVER.VAL_PERIOD", "SOLVER.CHECKPOINT_PERIOD",
    "SOLVER.KEEP_CHECKPOINTS", "SOLVER.LOG_PERIOD", f"{RELATION}.MAX_PROPOSAL_PAIR", f"{RELATION}.LONGTAIL_PART_DICT",
    f"{RELATION}.OBJECT_CLASSIFICATION_REFINE",
)  # fmt: skip
_READ_AT_STEP_0 = ("GLOVE_DIR", "MODEL.WEIGHT", "MODEL.PRETRAINED_DETECTOR_CKPT", f"{RELATION}.STAGES.FIRST_MODEL")
_OF_TRAINING = (
    "SEED", "SOLVER.", "GLOVE_DIR", "DATASETS.TRAIN",
    *(f"{RELATION}.{name}" for name in ("LOSS.", "SAMPLER.", "STAGES.", "PRIOR_FUSION", "TRAIN_FREQUENCY_BIAS")),
    *(f"{RELATION}.{name}" for name in ("BATCH_SIZE_PER_IMAGE", "POSITIVE_FRACTION", "NUM_SAMPLE_PER_GT_REL")),
    *(f"{RELATION}.{name}" for name in ("CONTEXT_DROPOUT_RATE", "FEATURE_DROPOUT_RATE", "REQUIRE_BOX_OVERLAP")),
    f"{RELATION}.CONFIDENT_BACKGROUND",
)  # fmt: skip
_FIXED_SOLVER = ("SOLVER.OPTIMIZER", "SOLVER.IMS_PER_BATCH", "SOLVER.VAL_METRIC")


def check_same_detector(cfg: CfgNode, stored: Flat) -> None:
    _refuse(_changes(cfg, stored), lambda key: key.startswith(_DETECTOR), "")


def check_same_model(cfg: CfgNode, stored: Flat) -> None:
    head_keys = _head_keys(cfg, inference=False)
    _refuse(
        _changes(cfg, stored),
        lambda key: key.startswith(_DETECTOR + _RELATION_MODEL) or key in head_keys,
        "; use the config.yml of its run",
    )


def check_resumable(cfg: CfgNode, stored: Flat, has_steps_left: bool) -> list[str]:
    """Return the solver settings that change from this step on; refuse any change that cannot be applied."""
    found = {
        key: change
        for key, change in _changes(cfg, stored).items()
        if not _is_free(key, cfg) and not (key in _READ_AT_STEP_0 and _is_same_start(*map(str, change)))
    }
    _refuse(
        found,
        lambda key: not (has_steps_left and key.startswith("SOLVER.")) or key in _FIXED_SOLVER,
        "; that cannot change in this run, so give a new OUTPUT_DIR",
    )
    return [f"{key} changes from {old} to {new}" for key, (old, new) in found.items()]


def training_differences(cfg: CfgNode, other: Flat) -> list[str]:
    """The keys by which the two would train different models."""
    also = ("SOLVER.", "DATASETS.TRAIN")
    return [key for key in _changes(cfg, other) if key.startswith(also) or not _is_free(key, cfg)]


def _is_free(key: str, cfg: CfgNode) -> bool:
    return key.startswith(_FREE_ON_RESUME) or key.endswith("_TEST") or key in _head_keys(cfg, inference=True)


def _is_same_start(old: str, new: str) -> bool:
    """The file may have moved, or no longer be named. A second one beside it is another start."""
    if not new or new.startswith("catalog://"):
        return True
    if not old or old.startswith("catalog://"):
        return False
    before, now = Path(old).expanduser(), Path(new).expanduser()
    return not (before.exists() and now.exists()) or before.samefile(now)


def training_method(stored: Flat) -> Flat:
    """How a model was trained. A test need not repeat it, yet its result records it and the loss decides the fusion."""
    return {key: value for key, value in stored.items() if key.startswith(_OF_TRAINING) or key.endswith("_TRAIN")}


def _head_keys(cfg: CfgNode, inference: bool) -> set[str]:
    entry = schema.HEAD.entry(cfg)
    options = schema.HEAD.options(entry)
    return {key for key, option in options.items() if (option.argument in entry.part.inference_options) == inference}


def _changes(cfg: CfgNode, stored: Flat) -> dict[str, tuple[object, object]]:
    """Old and new value by key, leaving out the options of parts that are not in use."""
    old, new = (
        schema.flatten(each) | {f"{RELATION}.PRIOR_FUSION": schema.fusion_of(each)}
        for each in (load_config(None, base=stored), cfg)
    )
    in_use = {key for seam in schema.SEAMS for key in seam.options(seam.entry(cfg))}
    unused = dict(schema.part_options()).keys() - in_use
    return {key: (old[key], new[key]) for key in new if old[key] != new[key] and key not in unused}


def _refuse(changes: dict[str, tuple[object, object]], matters: Callable[[str], bool], advice: str) -> None:
    # A part's name explains more than what follows from it.
    for key in sorted(filter(matters, changes), key=lambda key: not key.endswith((".NAME", ".PREDICTOR"))):
        old, new = changes[key]
        raise InputError(f"was trained with {key} {old}, but the config has {new}{advice}")
