"""Refusing values and combinations that cannot work, before anything is built."""

import re
from typing import Any

from yacs.config import CfgNode

from maskrcnn_benchmark.common.errors import InputError, suggestion
from maskrcnn_benchmark.common.registry import Setup
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.keys import Key
from maskrcnn_benchmark.config.schema import RELATION
from maskrcnn_benchmark.structures.annotations import Task


def validate(cfg: CfgNode) -> None:
    """What every config must pass. A part that only training uses is checked here only if it is loaded."""
    declared = schema.declarations()
    for name, value in schema.flatten(cfg).items():
        key = declared[name]
        for item in value if isinstance(value, tuple) else (value,):
            _check_value(name, item, key)
        if key.length and len(value) != key.length:
            raise InputError(f"{name} needs {key.length} values, not {len(value)}")
        if key.required and not value:
            raise InputError(f"{name} is empty")
    steps = cfg.SOLVER.STEPS
    _require(
        list(steps) == sorted(steps) and 0 not in steps, f"SOLVER.STEPS must rise from above 0, and {steps} does not"
    )
    _require(bool(re.fullmatch(r"auto|cpu|cuda(:\d+)?", cfg.MODEL.DEVICE)), "MODEL.DEVICE must be auto, cpu or cuda")
    _check_perception(cfg)
    if schema.uses_faster_rcnn(cfg):
        _check_faster_rcnn(cfg)
    if cfg.MODEL.RELATION_ON:
        _check_task(cfg)
        _check_parts(cfg)


def validate_for_training(cfg: CfgNode) -> None:
    """Training also needs its loss, its sampler and its staged method."""
    if not cfg.MODEL.RELATION_ON:
        return
    for seam in schema.TRAINING_SEAMS:
        seam.entry(cfg)
    relation = cfg.MODEL.ROI_RELATION_HEAD
    _require(
        schema.has_first_stage(cfg) or not relation.STAGES.FIRST_MODEL,
        f"{RELATION}.STAGES.FIRST_MODEL is set, but this method has no first stage",
    )
    _require(
        schema.LOSS.entry(cfg).part.allows_label_smoothing or not relation.LABEL_SMOOTHING_LOSS,
        f"{RELATION}.LABEL_SMOOTHING_LOSS is for cross_entropy, and LOSS.NAME is {relation.LOSS.NAME}; set it to False",
    )


def _check_value(name: str, value: Any, key: Key) -> None:
    choices, bounds = key.choices, key.bounds
    if choices and value not in choices:
        listed = [str(choice) for choice in choices if choice != ""]
        raise InputError(f"{name} must be one of {', '.join(listed)}, not {value!r}.{suggestion(str(value), listed)}")
    if bounds and type(value) in (int, float) and not bounds.low <= value <= bounds.high:
        wanted = (
            f"at least {bounds.low:g}" if bounds.high == float("inf") else f"between {bounds.low:g} and {bounds.high:g}"
        )
        raise InputError(f"{name} must be {wanted}, not {value}")


def _require(holds: bool, problem: str) -> None:
    if not holds:
        raise InputError(problem)


def _check_perception(cfg: CfgNode) -> None:
    body = cfg.MODEL.BACKBONE.CONV_BODY
    _require(
        bool(re.fullmatch(r"none|R-(50|101|152)-FPN|timm/.+", body)),
        f"MODEL.BACKBONE.CONV_BODY {body} is not supported; "
        "use R-50-FPN, R-101-FPN, R-152-FPN, timm/NAME-FPN, timm/NAME or none",
    )
    _require(
        schema.uses_faster_rcnn(cfg) == body.endswith("-FPN"),
        f"{schema.PERCEPTION.key} {cfg.MODEL.PERCEPTION.NAME} does not go with CONV_BODY {body}: "
        "faster_rcnn takes a body with an FPN, and any other perception takes timm/NAME or none",
    )
    if not schema.uses_faster_rcnn(cfg):
        _require(cfg.MODEL.RELATION_ON, f"MODEL.RELATION_ON False needs a detector, and CONV_BODY {body} has no FPN")
        _require(
            not cfg.MODEL.PRETRAINED_DETECTOR_CKPT,
            f"MODEL.PRETRAINED_DETECTOR_CKPT is set, but CONV_BODY {body} has no FPN and so no detector to load",
        )


def _check_faster_rcnn(cfg: CfgNode) -> None:
    rpn = cfg.MODEL.RPN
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


def _check_task(cfg: CfgNode) -> None:
    relation, task = cfg.MODEL.ROI_RELATION_HEAD, schema.task_of(cfg)
    _require(
        relation.USE_GT_BOX or not relation.USE_GT_OBJECT_LABEL,
        f"{RELATION}.USE_GT_OBJECT_LABEL needs USE_GT_BOX; for SGDet set both to False",
    )
    _require(
        task is not Task.SGDET or schema.finds_boxes(cfg) or bool(cfg.DATASETS.DETECTIONS),
        f"SGDet needs boxes, and CONV_BODY {cfg.MODEL.BACKBONE.CONV_BODY} has no detector; set DATASETS.DETECTIONS",
    )
    _require(
        task is Task.SGDET or not cfg.DATASETS.DETECTIONS,
        f"DATASETS.DETECTIONS is for SGDet; set {RELATION}.USE_GT_BOX and USE_GT_OBJECT_LABEL to False",
    )


def _check_parts(cfg: CfgNode) -> None:
    head = schema.HEAD.entry(cfg).part
    if not (schema.LOSS.is_loaded(cfg) or cfg.MODEL.ROI_RELATION_HEAD.PRIOR_FUSION):
        return  # a checkpoint will say what the fusion is, and the config is checked again then
    setup = Setup(schema.task_of(cfg), schema.fusion_of(cfg), schema.has_frequency(cfg), schema.reads_pixels(cfg), head)
    _require(
        setup.has_frequency or not cfg.TEST.RELATION.PAIR_SHORTLIST,
        "TEST.RELATION.PAIR_SHORTLIST ranks pairs by FREQ, which this model does not have",
    )
    for seam in schema.SEAMS:
        if seam not in schema.TRAINING_SEAMS or seam.is_loaded(cfg):
            part = seam.part(cfg)
            part.cls.check(setup, part.options)
