"""Refusing values and combinations that cannot work, before anything is built."""

import re
from fnmatch import fnmatchcase
from typing import Any

from yacs.config import CfgNode

from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.schema import RELATION
from maskrcnn_benchmark.structures.annotations import Task
from maskrcnn_benchmark.structures.errors import InputError, suggestion
from maskrcnn_benchmark.structures.limits import MAX_BOXES_PER_IMAGE
from maskrcnn_benchmark.structures.registry import Between, Setup

_CHOICES = {
    "DTYPE": ("float32", "bfloat16", "float16"),
    "DATASETS.TO_TEST": ("", "train", "val", "test"),
    "DATASETS.PROTOCOL": ("", "vg", "open_images"),
    "SOLVER.OPTIMIZER": ("SGD", "AdamW"),
    "SOLVER.WARMUP_METHOD": ("linear", "constant"),
    "SOLVER.SCHEDULE.TYPE": ("WarmupMultiStepLR", "WarmupReduceLROnPlateau", "WarmupCosineLR"),
    f"{RELATION}.PRIOR_FUSION": ("", "sum", "smoothed"),
    f"{RELATION}.PAIR_GEOMETRY": ("masks", "layout"),
    f"{RELATION}.LONGTAIL_PART_DICT": ("", "h", "b", "t"),
}
# The first pattern that fits a numeric key gives its range. Any other must not be negative.
_RANGES = (
    (Between(-1), "*.STRADDLE_THRESH"),
    (Between(1, MAX_BOXES_PER_IMAGE), "*.DETECTIONS_PER_IMG"),
    (Between(1, 10_000), "INPUT.M??_SIZE_*"),
    (Between(0, 1), "*_FRACTION *_RATE *_PROB_TRAIN *_IOU_THRESHOLD *_THRESH *_THRES *.NMS *.MOMENTUM"),
    (Between(1), "*_PERIOD *_PER_BATCH *_PER_IMAGE *_DIM *_LAYER *_CHANNEL* *_TOP_N_* *.POOLER_RESOLUTION"),
    (Between(1), "*.POOLER_SAMPLING_RATIO *.NUM_GROUPS *.WIDTH_PER_GROUP *_PER_GT_REL *.PATIENCE *.MAX_DECAY_STEP"),
    (Between(1), "*.ANCHOR_S* *.VG_VAL_IMAGES"),
    (Between(1e-6), "*.POOLER_SCALES *.PIXEL_STD *.ASPECT_RATIOS *.BBOX_REG_WEIGHTS"),
)
_LENGTHS = {"INPUT.PIXEL_MEAN": 3, "INPUT.PIXEL_STD": 3, "MODEL.ROI_HEADS.BBOX_REG_WEIGHTS": 4}


def validate(cfg: CfgNode) -> None:
    values, options = schema.flatten(cfg), dict(schema.part_options())
    for key, value in values.items():
        choices, bounds = (options[key].choices, options[key].bounds) if key in options else _limits(key)
        for item in value if isinstance(value, tuple) else (value,):
            _check_value(key, item, choices, bounds)
        if key in _LENGTHS and len(value) != _LENGTHS[key]:
            raise InputError(f"{key} needs {_LENGTHS[key]} values, not {len(value)}")
    for key in ("OUTPUT_DIR", "INPUT.MIN_SIZE_TRAIN", "MODEL.ROI_BOX_HEAD.POOLER_SCALES", "MODEL.RPN.ASPECT_RATIOS"):
        _require(bool(values[key]), f"{key} is empty")
    _require(bool(re.fullmatch(r"auto|cpu|cuda(:\d+)?", cfg.MODEL.DEVICE)), "MODEL.DEVICE must be auto, cpu or cuda")
    _check_detector(cfg)
    if cfg.MODEL.RELATION_ON:
        _check_relation(cfg)


def _limits(key: str) -> tuple[tuple[Any, ...], Between]:
    ranges = (bounds for bounds, patterns in _RANGES if any(fnmatchcase(key, each) for each in patterns.split()))
    return _CHOICES.get(key, ()), next(ranges, Between(0))


def _check_value(key: str, value: Any, choices: tuple[Any, ...], bounds: Between | None) -> None:
    if choices and value not in choices:
        listed = [str(choice) for choice in choices if choice != ""]
        raise InputError(f"{key} must be one of {', '.join(listed)}, not {value!r}.{suggestion(str(value), listed)}")
    if bounds and type(value) in (int, float) and not bounds.low <= value <= bounds.high:
        wanted = (
            f"at least {bounds.low:g}" if bounds.high == float("inf") else f"between {bounds.low:g} and {bounds.high:g}"
        )
        raise InputError(f"{key} must be {wanted}, not {value}")


def _require(holds: bool, problem: str) -> None:
    if not holds:
        raise InputError(problem)


def _check_detector(cfg: CfgNode) -> None:
    body, rpn = cfg.MODEL.BACKBONE.CONV_BODY, cfg.MODEL.RPN
    _require(
        bool(re.fullmatch(r"none|R-(50|101|152)-FPN|timm/.+", body)),
        f"MODEL.BACKBONE.CONV_BODY {body} is not supported; "
        "use R-50-FPN, R-101-FPN, R-152-FPN, timm/NAME-FPN, timm/NAME or none",
    )
    if not schema.has_detector(cfg):
        _require(cfg.MODEL.RELATION_ON, f"MODEL.RELATION_ON False needs a detector, and CONV_BODY {body} has no FPN")
        _require(
            not cfg.MODEL.PRETRAINED_DETECTOR_CKPT,
            f"MODEL.PRETRAINED_DETECTOR_CKPT is set, but CONV_BODY {body} has no FPN and so no detector to load",
        )
        return
    strides = [round(1 / scale) for scale in cfg.MODEL.ROI_BOX_HEAD.POOLER_SCALES]
    _require(
        list(rpn.ANCHOR_STRIDE) == [*strides, 2 * strides[-1]] and len(rpn.ANCHOR_SIZES) == len(strides) + 1,
        "MODEL.RPN.ANCHOR_STRIDE must be the strides of MODEL.ROI_BOX_HEAD.POOLER_SCALES and then twice the last, "
        "with one of MODEL.RPN.ANCHOR_SIZES for each",
    )
    for name in ("RPN", "ROI_HEADS"):
        node = cfg.MODEL[name]
        _require(
            node.BG_IOU_THRESHOLD <= node.FG_IOU_THRESHOLD, f"MODEL.{name}.BG_IOU_THRESHOLD is above FG_IOU_THRESHOLD"
        )
    _require(
        cfg.MODEL.RELATION_ON or not cfg.DATASETS.DETECTIONS,
        "DATASETS.DETECTIONS is for SGDet, but MODEL.RELATION_ON is False",
    )


def _check_relation(cfg: CfgNode) -> None:
    relation, task = cfg.MODEL.ROI_RELATION_HEAD, schema.task_of(cfg)
    _require(
        relation.USE_GT_BOX or not relation.USE_GT_OBJECT_LABEL,
        f"{RELATION}.USE_GT_OBJECT_LABEL needs USE_GT_BOX; for SGDet set both to False",
    )
    _require(
        task is not Task.SGDET or schema.has_detector(cfg) or bool(cfg.DATASETS.DETECTIONS),
        f"SGDet needs boxes, and CONV_BODY {cfg.MODEL.BACKBONE.CONV_BODY} has no detector; set DATASETS.DETECTIONS",
    )
    _require(
        task is Task.SGDET or not cfg.DATASETS.DETECTIONS,
        f"DATASETS.DETECTIONS is for SGDet; set {RELATION}.USE_GT_BOX and USE_GT_OBJECT_LABEL to False",
    )
    head = schema.HEAD.entry(cfg).part
    setup = Setup(task, schema.fusion_of(cfg), schema.has_frequency(cfg), schema.reads_pixels(cfg), head)
    _require(
        setup.has_frequency or not cfg.TEST.RELATION.PAIR_SHORTLIST,
        "TEST.RELATION.PAIR_SHORTLIST ranks pairs by FREQ, which this model does not have",
    )
    _require(
        schema.has_first_stage(cfg) or not relation.STAGES.FIRST_MODEL,
        f"{RELATION}.STAGES.FIRST_MODEL is set, but this method has no first stage",
    )
    for seam in schema.SEAMS:
        seam.entry(cfg).part.check(setup, seam.arguments(cfg))
