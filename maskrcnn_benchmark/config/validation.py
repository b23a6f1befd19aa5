"""Refusing values and combinations that cannot work, before anything is built."""

import re
from typing import Any

from yacs.config import CfgNode

from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.keys import Key
from maskrcnn_benchmark.config.schema import RELATION
from maskrcnn_benchmark.structures.annotations import Task
from maskrcnn_benchmark.structures.errors import InputError, suggestion
from maskrcnn_benchmark.structures.registry import Setup


def validate(cfg: CfgNode) -> None:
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
    _check_detector(cfg)
    if cfg.MODEL.RELATION_ON:
        _check_relation(cfg)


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
