"""From a config to a ModelSpec. Nothing that builds or runs a model reads the config after this."""

from functools import partial
from pathlib import Path
from typing import Any

from yacs.config import CfgNode

from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.data.readers.word_vectors import read_word_vectors
from maskrcnn_benchmark.modeling.heads.base import HeadSpec
from maskrcnn_benchmark.modeling.models.faster_rcnn import DetectorSpec
from maskrcnn_benchmark.modeling.models.spec import ModelSpec
from maskrcnn_benchmark.modeling.models.two_stage.spec import InferenceSpec, TrainingSpec, TwoStageSpec
from maskrcnn_benchmark.modeling.perception.backbones.bodies import PixelFormat, ResNetShape
from maskrcnn_benchmark.modeling.perception.box_mlp import Pooling
from maskrcnn_benchmark.modeling.perception.spec import (
    BackboneSpec,
    DetectionFilter,
    FasterRCNNSpec,
    HubDetectorSpec,
    MatchingRule,
    PerceptionSpec,
    PerObjectSpec,
    ProposalLimits,
    RPNSpec,
)
from maskrcnn_benchmark.modeling.relation.decoding import Decoder
from maskrcnn_benchmark.modeling.relation.features import FeatureSpec
from maskrcnn_benchmark.modeling.relation.fusion import FusionSpec
from maskrcnn_benchmark.modeling.relation.model import RelationSpec
from maskrcnn_benchmark.modeling.relation.pairs import InferencePairs
from maskrcnn_benchmark.modeling.relation.sampling import TrainingPairs
from maskrcnn_benchmark.structures.statistics import DatasetStats


def model_spec(cfg: CfgNode, stats: DatasetStats) -> ModelSpec:
    """A kind of model gets the specs of the parts that it has."""
    fields: dict[str, Any] = {
        "task": schema.task_of(cfg),
        "stats": stats,
        "options": schema.KIND.part(cfg).options,
        "settings": schema.resolved(cfg),
        "weight_decay": cfg.SOLVER.WEIGHT_DECAY,
        "bias_weight_decay": cfg.SOLVER.WEIGHT_DECAY_BIAS,
        "bias_rate_factor": cfg.SOLVER.BIAS_LR_FACTOR,
    }
    if not schema.has_perception(cfg):
        seams = [seam for seam in schema.SEAMS if seam.key in schema.KIND.entry(cfg).part.borrowed_keys]
        # A test does without the plug-in of a part that only training needs.
        seams = [seam for seam in seams if seam not in schema.TRAINING_SEAMS or seam.is_loaded(cfg)]
        return ModelSpec(**fields, parts={seam.key: seam.part(cfg) for seam in seams})
    fields |= {
        "perception": schema.PERCEPTION.part(cfg),
        "perception_spec": _perception(cfg, stats),
        "frozen_stages": cfg.MODEL.BACKBONE.FREEZE_CONV_BODY_AT,
        "freezes_batch_norm": cfg.MODEL.BACKBONE.FREEZE_BATCH_NORM,
    }
    if not schema.has_head(cfg):
        return DetectorSpec(**fields)
    return TwoStageSpec(
        **fields,
        relations=_relations(cfg, stats),
        inference=_inference(cfg),
        training=_training(cfg) if schema.LOSS.is_loaded(cfg) and schema.STAGES.is_loaded(cfg) else None,
        text_encoder=cfg.TEXT_ENCODER,
        takes_new_names=schema.takes_new_names(cfg),
    )


def _perception(cfg: CfgNode, stats: DatasetStats) -> PerceptionSpec:
    works_per_object = schema.works_per_object(cfg)
    return PerceptionSpec(
        vocabulary=stats.vocabulary,
        max_detections=cfg.MODEL.ROI_HEADS.DETECTIONS_PER_IMG,
        backbone=_backbone(cfg) if schema.has_backbone(cfg) and not works_per_object else None,
        faster_rcnn=_faster_rcnn(cfg),
        per_object=_per_object(cfg) if works_per_object else None,
    )


def _training(cfg: CfgNode) -> TrainingSpec:
    relation = cfg.MODEL.ROI_RELATION_HEAD
    pairs = TrainingPairs(
        budget=relation.BATCH_SIZE_PER_IMAGE,
        positive_share=relation.POSITIVE_FRACTION,
        with_background=schema.HEAD.entry(cfg).part.has_background,
        per_relation=relation.NUM_SAMPLE_PER_GT_REL,
        match_iou=cfg.MODEL.ROI_HEADS.FG_IOU_THRESHOLD,
        require_overlap=relation.REQUIRE_BOX_OVERLAP,
        prefer_confident=relation.CONFIDENT_BACKGROUND,
    )
    scorers = [schema.SCORER.part(cfg, name) for name in schema.SCORER.registry]
    return TrainingSpec(
        pairs=pairs,
        loss=schema.LOSS.part(cfg),
        stages=schema.STAGES.part(cfg),
        observers=tuple(scorer for scorer in scorers if scorer.cls.observes),
        smooths_labels=relation.LABEL_SMOOTHING_LOSS,
        num_steps=cfg.SOLVER.MAX_ITER,
        glove=partial(read_word_vectors, Path(cfg.GLOVE_DIR).expanduser()) if cfg.GLOVE_DIR else None,
        imagenet=schema.wants_imagenet(cfg),
        body_weights=Path(relation.BODY_WEIGHTS).expanduser() if relation.BODY_WEIGHTS else None,
    )


def _relations(cfg: CfgNode, stats: DatasetStats) -> RelationSpec:
    relation = cfg.MODEL.ROI_RELATION_HEAD
    head = schema.HEAD.part(cfg)
    smoothed = schema.fusion_of(cfg) == "smoothed"
    head_spec = HeadSpec(
        stats=stats,
        task=schema.task_of(cfg),
        feature_dim=cfg.MODEL.ROI_BOX_HEAD.MLP_HEAD_DIM,
        embed_dim=relation.EMBED_DIM,
        hidden_dim=relation.CONTEXT_HIDDEN_DIM,
        pooling_dim=relation.CONTEXT_POOLING_DIM,
        dropout=relation.CONTEXT_DROPOUT_RATE,
        object_layers=relation.CONTEXT_OBJ_LAYER,
        edge_layers=relation.CONTEXT_REL_LAYER,
        use_vision=relation.PREDICT_USE_VISION,
        soft_labels=smoothed,
        nms_threshold=cfg.TEST.RELATION.LATER_NMS_PREDICTION_THRES,
        has_text_encoder=bool(cfg.TEXT_ENCODER),
    )
    features = FeatureSpec(
        pooling=_pooling(cfg),
        all_levels=relation.POOLING_ALL_LEVELS,
        union_channels=cfg.MODEL.RESNETS.BACKBONE_OUT_CHANNELS,
        pair_geometry=relation.PAIR_GEOMETRY,
        dropout=relation.FEATURE_DROPOUT_RATE,
    )
    fusion = FusionSpec(
        smoothed=smoothed,
        has_frequency=schema.has_frequency(cfg),
        trains_frequency=head.cls.trains_frequency and relation.TRAIN_FREQUENCY_BIAS,
    )
    classifier_of = schema.LOSS.part(cfg) if schema.loss_has_classifier(cfg) else None
    loss_frequency = (relation.PREDICT_USE_BIAS, relation.TRAIN_FREQUENCY_BIAS)
    return RelationSpec(head, head_spec, features, fusion, classifier_of, loss_frequency)


def _inference(cfg: CfgNode) -> InferenceSpec:
    relation, test = cfg.MODEL.ROI_RELATION_HEAD, cfg.TEST.RELATION
    late_nms = None if schema.HEAD.entry(cfg).part.keeps_detected_labels else test.LATER_NMS_PREDICTION_THRES
    return InferenceSpec(
        pairs=InferencePairs(test.REQUIRE_OVERLAP, relation.MAX_PROPOSAL_PAIR, test.PAIR_SHORTLIST),
        scorer=schema.SCORER.part(cfg),
        decoder=Decoder(relation.OBJECT_CLASSIFICATION_REFINE, late_nms, test.RELATION_NMS),
    )


def _backbone(cfg: CfgNode) -> BackboneSpec:
    model, resnets = cfg.MODEL, cfg.MODEL.RESNETS
    name = model.BACKBONE.CONV_BODY.removesuffix("-FPN")
    scales = model.ROI_BOX_HEAD.POOLER_SCALES
    resnet = ResNetShape(
        depth=name,
        groups=resnets.NUM_GROUPS,
        width_per_group=resnets.WIDTH_PER_GROUP,
        stem_channels=resnets.STEM_OUT_CHANNELS,
        first_stage_channels=resnets.RES2_OUT_CHANNELS,
        stride_in_1x1=resnets.STRIDE_IN_1X1,
        last_stride=round(1 / min(scales)),
    )
    return BackboneSpec(
        timm_name=name.removeprefix("timm/") if name.startswith("timm/") else "",
        resnet=resnet,
        pixel_format=_pixel_format(cfg.INPUT),
        scales=tuple(scales),
        fpn_channels=resnets.BACKBONE_OUT_CHANNELS if schema.uses_faster_rcnn(cfg) else None,
        size_divisibility=max(1, cfg.DATALOADER.SIZE_DIVISIBILITY),
        from_imagenet=schema.wants_imagenet(cfg),
        compiled=model.BACKBONE.COMPILE,
        cache_folder=Path(model.FEATURE_CACHE.DIR).expanduser(),
        cache_bytes=int(model.FEATURE_CACHE.LIMIT_GB * 1e9),
    )


def _per_object(cfg: CfgNode) -> PerObjectSpec:
    model = cfg.MODEL
    return PerObjectSpec(
        detector=_hub_detector(cfg) if model.HUB_DETECTOR.NAME else None,
        timm_name=model.BACKBONE.CONV_BODY.removeprefix("timm/") if schema.has_backbone(cfg) else "",
        image_size=model.BACKBONE.IMAGE_SIZE,
        adds_truth=model.ROI_RELATION_HEAD.ADD_GTBOX_TO_PROPOSAL_IN_TRAIN,
        cache_folder=Path(model.FEATURE_CACHE.DIR).expanduser(),
        cache_bytes=int(model.FEATURE_CACHE.LIMIT_GB * 1e9),
    )


def _hub_detector(cfg: CfgNode) -> HubDetectorSpec:
    node, heads = cfg.MODEL.HUB_DETECTOR, cfg.MODEL.ROI_HEADS
    trains = node.TRAIN if schema.detects_with_hub(schema.flatten(cfg)) else "none"
    if schema.STAGES.is_loaded(cfg) and schema.STAGES.entry(cfg).part.trains != "new_model":
        trains = "none"  # its first stage has trained the detector
    return HubDetectorSpec(
        name=node.NAME,
        prompts=tuple(node.PROMPTS),
        class_map=tuple(node.CLASS_MAP),
        image_size=node.IMAGE_SIZE,
        score_threshold=heads.SCORE_THRESH,
        nms_threshold=heads.NMS,
        max_detections=heads.DETECTIONS_PER_IMG,
        gives_tokens=node.TOKENS,
        is_fast=node.PRECISION == "fast" and trains != "all",
        trains=trains,
        top_lr_factor=node.TOP_LR_FACTOR,
        trunk_lr_factor=node.TRUNK_LR_FACTOR,
    )


def _pixel_format(node: CfgNode) -> PixelFormat:
    if node.TO_BGR255:
        return PixelFormat((2, 1, 0), tuple(node.PIXEL_MEAN), tuple(node.PIXEL_STD))
    mean = tuple(255 * value for value in node.PIXEL_MEAN)
    std = tuple(255 * value for value in node.PIXEL_STD)
    return PixelFormat((0, 1, 2), mean, std)


def _faster_rcnn(cfg: CfgNode) -> FasterRCNNSpec:
    heads = cfg.MODEL.ROI_HEADS
    keep = DetectionFilter(
        score_threshold=heads.SCORE_THRESH,
        nms_threshold=heads.NMS,
        per_class=heads.POST_NMS_PER_CLS_TOPN,
        per_image=heads.DETECTIONS_PER_IMG,
        one_class_per_proposal=heads.NMS_FILTER_DUPLICATES,
    )
    return FasterRCNNSpec(
        rpn=_rpn(cfg.MODEL.RPN),
        pooling=_pooling(cfg),
        feature_dim=cfg.MODEL.ROI_BOX_HEAD.MLP_HEAD_DIM,
        delta_weights=heads.BBOX_REG_WEIGHTS,
        matching=_matching(heads),
        keep=keep,
        proposes_truth=cfg.MODEL.ROI_RELATION_HEAD.ADD_GTBOX_TO_PROPOSAL_IN_TRAIN,
    )


def _rpn(node: CfgNode) -> RPNSpec:
    return RPNSpec(
        hidden_channels=node.RPN_MID_CHANNEL,
        strides=node.ANCHOR_STRIDE,
        anchor_sizes=node.ANCHOR_SIZES,
        aspect_ratios=node.ASPECT_RATIOS,
        train_limits=ProposalLimits(node.PRE_NMS_TOP_N_TRAIN, node.POST_NMS_TOP_N_TRAIN, node.FPN_POST_NMS_TOP_N_TRAIN),
        test_limits=ProposalLimits(node.PRE_NMS_TOP_N_TEST, node.POST_NMS_TOP_N_TEST, node.FPN_POST_NMS_TOP_N_TEST),
        nms_threshold=node.NMS_THRESH,
        min_size=node.MIN_SIZE,
        matching=_matching(node),
        straddle=node.STRADDLE_THRESH,
    )


def _matching(node: CfgNode) -> MatchingRule:
    return MatchingRule(node.FG_IOU_THRESHOLD, node.BG_IOU_THRESHOLD, node.BATCH_SIZE_PER_IMAGE, node.POSITIVE_FRACTION)


def _pooling(cfg: CfgNode) -> Pooling:
    return Pooling(cfg.MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION, cfg.MODEL.ROI_BOX_HEAD.POOLER_SAMPLING_RATIO)
