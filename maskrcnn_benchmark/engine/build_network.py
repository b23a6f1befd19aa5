"""From the config to a relation network."""

from copy import deepcopy
from pathlib import Path

from torch import Tensor, nn
from yacs.config import CfgNode

from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.data.word_vectors import read_word_vectors
from maskrcnn_benchmark.engine.build_detector import build_box_mlp
from maskrcnn_benchmark.modeling.detector.box_head import BoxMLP
from maskrcnn_benchmark.modeling.detector.faster_rcnn import Detector
from maskrcnn_benchmark.modeling.layers.small_convolution import SmallConvolution
from maskrcnn_benchmark.modeling.relation.fusion import PriorFusion
from maskrcnn_benchmark.modeling.relation.head import HeadSpec, RelationHead
from maskrcnn_benchmark.modeling.relation.layout_features import LayoutObjects, LayoutUnions
from maskrcnn_benchmark.modeling.relation.network import Features, RelationNetwork
from maskrcnn_benchmark.modeling.relation.pairs import InferencePairs, TrainingPairs
from maskrcnn_benchmark.modeling.relation.pooled_features import MaskEncoder, PooledObjects, PooledUnions
from maskrcnn_benchmark.structures.annotations import Task
from maskrcnn_benchmark.structures.statistics import DatasetStats


def build_network(cfg: CfgNode, stats: DatasetStats, detector: Detector | None, is_new: bool) -> RelationNetwork:
    """Unless it `is_new`, its weights are about to be loaded, and no pretrained ones are read."""

    def word_vectors(names: tuple[str, ...], phrases: bool) -> Tensor | None:
        if not (is_new and cfg.GLOVE_DIR):
            return None
        return read_word_vectors(Path(cfg.GLOVE_DIR).expanduser(), names, relation.EMBED_DIM, phrases)

    relation, smoothed = cfg.MODEL.ROI_RELATION_HEAD, schema.fusion_of(cfg) == "smoothed"
    spec = HeadSpec(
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
        word_vectors=word_vectors(stats.vocabulary.objects, phrases=False),
        predicate_vectors=lambda: word_vectors(stats.vocabulary.predicates, phrases=True),
        imagenet=is_new and schema.wants_imagenet(cfg),
    )
    head: RelationHead = schema.HEAD.build(cfg, spec)
    method = schema.STAGES.entry(cfg).part
    in_training = method.frequency != "at_test"
    own_embedding = None if head.embeds_labels else spec.label_embedding()
    fusion = PriorFusion(stats, smoothed, schema.has_frequency(cfg), spec.embed_dim, own_embedding, in_training)
    if fusion.frequency_bias is not None:
        fusion.frequency_bias.requires_grad_(in_training and head.trains_frequency and relation.TRAIN_FREQUENCY_BIAS)
    training_pairs = TrainingPairs(
        budget=relation.BATCH_SIZE_PER_IMAGE,
        positive_share=relation.POSITIVE_FRACTION,
        with_background=head.has_background,
        per_relation=relation.NUM_SAMPLE_PER_GT_REL,
        match_iou=cfg.MODEL.ROI_HEADS.FG_IOU_THRESHOLD,
        require_overlap=relation.REQUIRE_BOX_OVERLAP,
        prefer_confident=relation.CONFIDENT_BACKGROUND,
    )
    return RelationNetwork(
        task=spec.task,
        detector=detector,
        features=_features(cfg, spec, head, detector),
        head=head,
        fusion=fusion,
        training_pairs=training_pairs,
        inference_pairs=InferencePairs(
            cfg.TEST.RELATION.REQUIRE_OVERLAP, relation.MAX_PROPOSAL_PAIR, cfg.TEST.RELATION.PAIR_SHORTLIST
        ),
        propose_truth=relation.ADD_GTBOX_TO_PROPOSAL_IN_TRAIN,
        maps_logits=method.maps_logits,
    )


def _features(cfg: CfgNode, spec: HeadSpec, head: RelationHead, detector: Detector | None) -> Features:
    dropout = cfg.MODEL.ROI_RELATION_HEAD.FEATURE_DROPOUT_RATE
    objects: nn.Module | None = None
    unions: nn.Module | None = None
    classifier = None
    if spec.task is Task.SGCLS and not schema.has_detector(cfg):
        classifier = nn.Linear(spec.feature_dim, spec.num_classes)
    if head.reads_objects or classifier is not None:
        if detector is None:
            objects = LayoutObjects(spec.label_embedding(), spec.feature_dim)
        else:
            objects = PooledObjects(_box_mlp(cfg, detector, detector.backbone.channels), dropout)
    if head.reads_unions:
        unions = _layout_unions(cfg, spec) if detector is None else _pooled_unions(cfg, spec, detector)
    return Features(objects, unions, classifier)


def _layout_unions(cfg: CfgNode, spec: HeadSpec) -> LayoutUnions:
    return LayoutUnions(spec.label_embedding(), spec.feature_dim, cfg.MODEL.ROI_RELATION_HEAD.FEATURE_DROPOUT_RATE)


def _pooled_unions(cfg: CfgNode, spec: HeadSpec, detector: Detector) -> PooledUnions:
    relation, backbone = cfg.MODEL.ROI_RELATION_HEAD, detector.backbone
    channels, reduce = backbone.channels, None
    if relation.POOLING_ALL_LEVELS:
        channels = cfg.MODEL.RESNETS.BACKBONE_OUT_CHANNELS
        reduce = SmallConvolution(backbone.channels * len(backbone.scales), channels)
        nn.init.kaiming_normal_(reduce.weight, mode="fan_out", nonlinearity="relu")
    mlp = _box_mlp(cfg, detector, channels)
    if relation.PAIR_GEOMETRY == "masks":
        masks = MaskEncoder(channels, mlp.pooling.resolution)
        return PooledUnions(mlp, reduce, masks, None, relation.FEATURE_DROPOUT_RATE)
    return PooledUnions(mlp, reduce, None, _layout_unions(cfg, spec), relation.FEATURE_DROPOUT_RATE)


def _box_mlp(cfg: CfgNode, detector: Detector, channels: int) -> BoxMLP:
    """A trainable copy of the detector's, where there is one."""
    if detector.box_head is None:
        return build_box_mlp(cfg, channels)
    return deepcopy(detector.box_head.mlp).requires_grad_()
