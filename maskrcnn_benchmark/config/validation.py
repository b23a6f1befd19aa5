"""Refusing values and combinations that cannot work, before anything is built."""

import re
from typing import Any

from yacs.config import CfgNode

from maskrcnn_benchmark.common.errors import InputError, suggestion
from maskrcnn_benchmark.common.registry import Setup
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.keys import Key
from maskrcnn_benchmark.config.schema import RELATION, SGB_SWITCH
from maskrcnn_benchmark.structures.annotations import Task


def validate(cfg: CfgNode) -> None:
    """Refuse a config that cannot work. A part that only training uses is checked only if it is loaded."""
    declared = schema.declarations()
    for name, value in schema.flatten(cfg).items():
        key = declared[name]
        items = value if isinstance(value, tuple) else (value,)
        for item in items:
            _check_value(name, item, key)
        if key.length and len(value) != key.length:
            raise InputError(f"{name} needs {key.length} values, not {len(value)}")
        if key.required and not value:
            raise InputError(f"{name} is empty")
    steps = cfg.SOLVER.STEPS
    if list(steps) != sorted(steps) or 0 in steps:
        raise InputError(f"SOLVER.STEPS must rise from above 0, and {steps} does not")
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", cfg.MODEL.DEVICE):
        raise InputError("MODEL.DEVICE must be auto, cpu or cuda")
    if cfg.GLOVE_DIR and cfg.TEXT_ENCODER:
        raise InputError('GLOVE_DIR and TEXT_ENCODER both give the label embeddings; set one of them to ""')
    if schema.has_perception(cfg):
        _check_perception(cfg)
    if schema.uses_faster_rcnn(cfg):
        _check_faster_rcnn(cfg)
    if schema.has_relations(cfg):
        _check_task(cfg)
    if schema.has_head(cfg):
        _check_parts(cfg)


def validate_for_training(cfg: CfgNode) -> None:
    """Refuse a config whose loss, sampler or staged method is unknown, or does not go with its other keys."""
    values = schema.flatten(cfg)
    for seam in schema.TRAINING_SEAMS:
        if schema.uses(values, seam.key):
            seam.entry(cfg)  # raises for an unknown name
    if not schema.has_head(cfg):
        return
    relation = cfg.MODEL.ROI_RELATION_HEAD
    if not schema.has_first_stage(cfg) and relation.STAGES.FIRST_MODEL:
        raise InputError(f"{RELATION}.STAGES.FIRST_MODEL is set, but this method has no first stage")
    method = schema.STAGES.entry(cfg)
    if schema.loss_has_classifier(cfg) and method.part.trains == "nothing":
        raise InputError(f"STAGES.NAME {method.name} would leave the classifier of {relation.LOSS.NAME} untrained")
    if method.part.has_loss and relation.LOSS.NAME != "cross_entropy":
        raise InputError(f"STAGES.NAME {method.name} has a loss of its own, so LOSS.NAME must be cross_entropy")
    if not schema.LOSS.entry(cfg).part.allows_label_smoothing and relation.LABEL_SMOOTHING_LOSS:
        raise InputError(
            f"{RELATION}.LABEL_SMOOTHING_LOSS is for cross_entropy, and LOSS.NAME is {relation.LOSS.NAME}; "
            "set it to False"
        )


def _check_value(name: str, value: Any, key: Key) -> None:
    if key.choices and value not in key.choices:
        listed = [str(choice) for choice in key.choices if choice != ""]
        raise InputError(f"{name} must be one of {', '.join(listed)}, not {value!r}.{suggestion(str(value), listed)}")
    bounds = key.bounds
    is_number = type(value) in (int, float)  # a bool is not
    if bounds and is_number and not bounds.low <= value <= bounds.high:
        if bounds.high == float("inf"):
            raise InputError(f"{name} must be at least {bounds.low:g}, not {value}")
        raise InputError(f"{name} must be between {bounds.low:g} and {bounds.high:g}, not {value}")


def _check_perception(cfg: CfgNode) -> None:
    body = cfg.MODEL.BACKBONE.CONV_BODY
    if not re.fullmatch(r"none|R-(50|101|152)-FPN|timm/.+", body):
        raise InputError(
            f"MODEL.BACKBONE.CONV_BODY {body} is not supported; "
            "use R-50-FPN, R-101-FPN, R-152-FPN, timm/NAME-FPN, timm/NAME or none"
        )
    has_fpn = body.endswith("-FPN")
    if cfg.MODEL.HUB_DETECTOR.NAME or schema.PERCEPTION.entry(cfg).name == "hub":
        _check_hub_detector(cfg)
    if schema.uses_faster_rcnn(cfg) != has_fpn:
        raise InputError(
            f"{schema.PERCEPTION.key} {cfg.MODEL.PERCEPTION.NAME} does not go with CONV_BODY {body}: "
            "faster_rcnn takes a body with an FPN, and any other perception takes timm/NAME or none"
        )
    if has_fpn:
        return
    if not schema.has_head(cfg):
        raise InputError(f"{SGB_SWITCH} False needs a detector, and CONV_BODY {body} has no FPN")
    if cfg.MODEL.PRETRAINED_DETECTOR_CKPT:
        raise InputError(
            f"MODEL.PRETRAINED_DETECTOR_CKPT is set, but CONV_BODY {body} has no FPN and so no detector to load"
        )


def _check_hub_detector(cfg: CfgNode) -> None:
    detector, body = cfg.MODEL.HUB_DETECTOR, cfg.MODEL.BACKBONE.CONV_BODY
    if not detector.NAME:
        raise InputError(f"{schema.PERCEPTION.key} hub needs {schema.HUB_DETECTOR}")
    if schema.PERCEPTION.entry(cfg).name != "hub":
        raise InputError(f"{schema.HUB_DETECTOR} is set, so {schema.PERCEPTION.key} must be hub or auto")
    if body.endswith("-FPN"):
        raise InputError(
            f"{schema.HUB_DETECTOR} is set, and CONV_BODY {body} is a Faster R-CNN; set CONV_BODY to none or timm/NAME"
        )
    if not all("{}" in prompt for prompt in detector.PROMPTS):
        raise InputError("each of MODEL.HUB_DETECTOR.PROMPTS must have {} in the place of the class name")
    if not schema.has_head(cfg):
        raise InputError(f"a Hub detector is trained along with a relation head, so it needs {SGB_SWITCH} True")
    if schema.task_of(cfg) is Task.SGCLS and not detector.TOKENS and not schema.has_backbone(cfg):
        raise InputError(f"SGCls needs features to name the boxes; set {schema.TOKENS} True, or CONV_BODY to timm/NAME")


def _check_faster_rcnn(cfg: CfgNode) -> None:
    rpn = cfg.MODEL.RPN
    pooler_strides = [round(1 / scale) for scale in cfg.MODEL.ROI_BOX_HEAD.POOLER_SCALES]
    anchor_strides = [*pooler_strides, 2 * pooler_strides[-1]]
    if list(rpn.ANCHOR_STRIDE) != anchor_strides or len(rpn.ANCHOR_SIZES) != len(anchor_strides):
        raise InputError(
            "MODEL.RPN.ANCHOR_STRIDE must be the strides of MODEL.ROI_BOX_HEAD.POOLER_SCALES and then twice the last, "
            "with one of MODEL.RPN.ANCHOR_SIZES for each"
        )
    for name in ("RPN", "ROI_HEADS"):
        node = cfg.MODEL[name]
        if node.BG_IOU_THRESHOLD > node.FG_IOU_THRESHOLD:
            raise InputError(f"MODEL.{name}.BG_IOU_THRESHOLD is above FG_IOU_THRESHOLD")
    if cfg.DATASETS.DETECTIONS and not schema.has_head(cfg):
        raise InputError(f"DATASETS.DETECTIONS is for SGDet, but {SGB_SWITCH} is False")


def _check_task(cfg: CfgNode) -> None:
    relation = cfg.MODEL.ROI_RELATION_HEAD
    if relation.USE_GT_OBJECT_LABEL and not relation.USE_GT_BOX:
        raise InputError(f"{RELATION}.USE_GT_OBJECT_LABEL needs USE_GT_BOX; for SGDet set both to False")
    kind, task = schema.KIND.entry(cfg), schema.task_of(cfg)
    if task not in kind.part.tasks:
        raise InputError(f"the model {kind.name} cannot do {task}; give --task {' or '.join(kind.part.tasks)}")
    if cfg.DATASETS.DETECTIONS and not kind.part.has_head:
        raise InputError(f"DATASETS.DETECTIONS is for a two-stage model, and {kind.name} is none")
    is_sgdet = task is Task.SGDET
    if is_sgdet and not schema.finds_boxes(cfg) and not cfg.DATASETS.DETECTIONS:
        raise InputError(
            f"SGDet needs boxes, and CONV_BODY {cfg.MODEL.BACKBONE.CONV_BODY} has no detector; "
            f"set {schema.HUB_DETECTOR} or DATASETS.DETECTIONS"
        )
    if cfg.DATASETS.DETECTIONS and not is_sgdet:
        raise InputError(
            f"DATASETS.DETECTIONS is for SGDet; set {RELATION}.USE_GT_BOX and USE_GT_OBJECT_LABEL to False"
        )


def _check_parts(cfg: CfgNode) -> None:
    """Let each part refuse what it is combined with."""
    head = schema.HEAD.entry(cfg).part
    if not schema.LOSS.is_loaded(cfg) and not cfg.MODEL.ROI_RELATION_HEAD.PRIOR_FUSION:
        return  # a checkpoint will say what the fusion is, and the config is checked again then
    setup = Setup(
        task=schema.task_of(cfg),
        fusion=schema.fusion_of(cfg),
        has_frequency=schema.has_frequency(cfg),
        has_pixels=schema.reads_pixels(cfg),
        head=head,
        loss=schema.LOSS.entry(cfg).part if schema.LOSS.is_loaded(cfg) else None,
    )
    if cfg.TEST.RELATION.PAIR_SHORTLIST and not setup.has_frequency:
        raise InputError("TEST.RELATION.PAIR_SHORTLIST ranks pairs by FREQ, which this model does not have")
    for seam in schema.SEAMS:
        if seam not in schema.TRAINING_SEAMS or seam.is_loaded(cfg):
            part = seam.part(cfg)
            part.cls.check(setup, part.options)
