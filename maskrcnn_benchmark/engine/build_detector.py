"""From the config to a detector."""

from pathlib import Path

from yacs.config import CfgNode

from maskrcnn_benchmark.config.schema import has_detector
from maskrcnn_benchmark.modeling.detector.backbone import Backbone
from maskrcnn_benchmark.modeling.detector.bodies import Body, PixelFormat, ResNetShape, resnet_body, timm_body
from maskrcnn_benchmark.modeling.detector.box_head import BoxHead, BoxMLP, DetectionFilter, Pooling
from maskrcnn_benchmark.modeling.detector.faster_rcnn import Detector
from maskrcnn_benchmark.modeling.detector.feature_cache import FeatureCache
from maskrcnn_benchmark.modeling.detector.rpn import MatchingRule, ProposalLimits, RegionProposalNetwork, cell_anchors


def build_detector(cfg: CfgNode, num_classes: int, imagenet: bool) -> Detector:
    """Frozen in a relation model."""
    model, heads = cfg.MODEL, cfg.MODEL.ROI_HEADS
    fpn_channels = model.RESNETS.BACKBONE_OUT_CHANNELS if has_detector(cfg) else None
    scales = model.ROI_BOX_HEAD.POOLER_SCALES
    backbone = Backbone(_body(cfg, imagenet), scales, fpn_channels, cfg.DATALOADER.SIZE_DIVISIBILITY)
    rpn = box_head = None
    if fpn_channels is not None:
        keep = DetectionFilter(
            score_threshold=heads.SCORE_THRESH,
            nms_threshold=heads.NMS,
            per_class=heads.POST_NMS_PER_CLS_TOPN,
            per_image=heads.DETECTIONS_PER_IMG,
            one_class_per_proposal=heads.NMS_FILTER_DUPLICATES,
        )
        rpn = _rpn(model.RPN, fpn_channels)
        box_head = BoxHead(build_box_mlp(cfg, fpn_channels), num_classes, heads.BBOX_REG_WEIGHTS, keep)
    detector = Detector(backbone, rpn, box_head, _matching(heads))
    if not model.RELATION_ON:
        backbone.freeze_early_stages(model.BACKBONE.FREEZE_CONV_BODY_AT, model.BACKBONE.FREEZE_BATCH_NORM)
        return detector
    detector.freeze(model.BACKBONE.COMPILE)
    if model.FEATURE_CACHE.LIMIT_GB > 0:
        backbone.cache = FeatureCache(
            Path(model.FEATURE_CACHE.DIR).expanduser(), int(model.FEATURE_CACHE.LIMIT_GB * 1e9)
        )
    return detector


def build_box_mlp(cfg: CfgNode, channels: int) -> BoxMLP:
    box_head = cfg.MODEL.ROI_BOX_HEAD
    return BoxMLP(channels, Pooling(box_head.POOLER_RESOLUTION, box_head.POOLER_SAMPLING_RATIO), box_head.MLP_HEAD_DIM)


def _body(cfg: CfgNode, imagenet: bool) -> Body:
    name, resnets = cfg.MODEL.BACKBONE.CONV_BODY.removesuffix("-FPN"), cfg.MODEL.RESNETS
    last_stride = round(1 / min(cfg.MODEL.ROI_BOX_HEAD.POOLER_SCALES))
    if name.startswith("timm/"):
        return timm_body(name.removeprefix("timm/"), imagenet, last_stride)
    order, scale = ((2, 1, 0), 1) if cfg.INPUT.TO_BGR255 else ((0, 1, 2), 255)
    mean, std = (tuple(scale * value for value in values) for values in (cfg.INPUT.PIXEL_MEAN, cfg.INPUT.PIXEL_STD))
    shape = ResNetShape(
        depth=name,
        groups=resnets.NUM_GROUPS,
        width_per_group=resnets.WIDTH_PER_GROUP,
        stem_channels=resnets.STEM_OUT_CHANNELS,
        first_stage_channels=resnets.RES2_OUT_CHANNELS,
        stride_in_1x1=resnets.STRIDE_IN_1X1,
        last_stride=last_stride,
    )
    return resnet_body(shape, PixelFormat(order, mean, std), imagenet)


def _rpn(rpn: CfgNode, channels: int) -> RegionProposalNetwork:
    def limits(phase: str) -> ProposalLimits:
        return ProposalLimits(*(rpn[f"{stage}_NMS_TOP_N_{phase}"] for stage in ("PRE", "POST", "FPN_POST")))

    return RegionProposalNetwork(
        channels=channels,
        hidden_channels=rpn.RPN_MID_CHANNEL,
        strides=rpn.ANCHOR_STRIDE,
        anchors=cell_anchors(rpn.ANCHOR_STRIDE, rpn.ANCHOR_SIZES, rpn.ASPECT_RATIOS),
        train_limits=limits("TRAIN"),
        test_limits=limits("TEST"),
        nms_threshold=rpn.NMS_THRESH,
        min_size=rpn.MIN_SIZE,
        matching=_matching(rpn),
        straddle=rpn.STRADDLE_THRESH,
    )


def _matching(node: CfgNode) -> MatchingRule:
    return MatchingRule(node.FG_IOU_THRESHOLD, node.BG_IOU_THRESHOLD, node.BATCH_SIZE_PER_IMAGE, node.POSITIVE_FRACTION)
