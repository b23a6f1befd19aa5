"""A system with its weights: new, on a pretrained detector, or from a checkpoint."""

import logging
from collections.abc import Callable
from typing import TypeVar

import torch
from torch import nn
from yacs.config import CfgNode

from maskrcnn_benchmark.checkpoint.files import Checkpoint
from maskrcnn_benchmark.checkpoint.loading import load_weights
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.compatibility import check_same_detector, check_same_model
from maskrcnn_benchmark.config.schema import wants_imagenet
from maskrcnn_benchmark.engine.build_detector import build_detector
from maskrcnn_benchmark.engine.build_network import build_network
from maskrcnn_benchmark.engine.systems import DetectorSystem, RelationSystem, System
from maskrcnn_benchmark.modeling.detector.faster_rcnn import Detector
from maskrcnn_benchmark.modeling.relation.network import RelationNetwork
from maskrcnn_benchmark.modeling.unsaved_tensors import unsaved_tensors
from maskrcnn_benchmark.structures.errors import InputError, blame
from maskrcnn_benchmark.structures.statistics import DatasetStats
from maskrcnn_benchmark.structures.vg150 import VG150
from maskrcnn_benchmark.structures.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

Module = TypeVar("Module", bound=nn.Module)


def model_vocabulary(checkpoint: Checkpoint | None, of_data: Vocabulary, with_head: bool) -> Vocabulary:
    """The classes in the order that the weights know them. Predicates matter only `with_head`."""
    if checkpoint is None:
        return of_data
    if checkpoint.run is not None:
        theirs = checkpoint.run.stats.vocabulary
    else:
        # Their files have no names: those of the data, unless the weights cannot be for any classes but VG150's.
        classes = len(checkpoint.weights.get("detector.box_head.classifier.bias", ()))
        if classes == VG150.num_objects != of_data.num_objects:
            theirs = VG150
        else:
            theirs = Vocabulary(
                VG150.objects if set(of_data.objects) == set(VG150.objects) else of_data.objects,
                VG150.predicates if set(of_data.predicates) == set(VG150.predicates) else of_data.predicates,
            )
    return theirs if with_head and checkpoint.has_relation_model else Vocabulary(theirs.objects, of_data.predicates)


def check_label_smoothing(cfg: CfgNode) -> None:
    """Refuse to train with label smoothing and a loss for which it is not defined."""
    relation = cfg.MODEL.ROI_RELATION_HEAD
    if not (cfg.MODEL.RELATION_ON and relation.LABEL_SMOOTHING_LOSS):
        return
    if not schema.LOSS.entry(cfg).part.allows_label_smoothing:
        raise InputError(
            f"{schema.RELATION}.LABEL_SMOOTHING_LOSS is for cross_entropy, and LOSS.NAME is {relation.LOSS.NAME}; "
            "set it to False"
        )


def new_system(cfg: CfgNode, stats: DatasetStats, detector_from: Checkpoint | None, device: torch.device) -> System:
    """A system for step 0. The caller seeds the initial weights."""
    detector = None
    if detector_from is not None:
        detector = _load_detector(cfg, stats, detector_from)
    elif schema.reads_pixels(cfg):
        if cfg.MODEL.RELATION_ON and schema.has_detector(cfg) and wants_imagenet(cfg):
            raise InputError(
                "MODEL.PRETRAINED_DETECTOR_CKPT is not set. Relation training freezes the detector, "
                "and ImageNet weights would leave its FPN and its heads random"
            )
        if cfg.MODEL.RELATION_ON and not wants_imagenet(cfg):
            logger.warning("MODEL.WEIGHT and MODEL.PRETRAINED_DETECTOR_CKPT are empty: the frozen backbone is random")
        detector = build_detector(cfg, stats.vocabulary.num_objects, wants_imagenet(cfg))
    if not cfg.MODEL.RELATION_ON:
        assert detector is not None
        return DetectorSystem(detector, stats).to(device)
    if not cfg.GLOVE_DIR:
        logger.info("GLOVE_DIR is empty: label embeddings start at random")
    return _relation_system(cfg, build_network(cfg, stats, detector, is_new=True), stats).to(device)


def load_system(cfg: CfgNode, stats: DatasetStats, checkpoint: Checkpoint, device: torch.device) -> System:
    if not cfg.MODEL.RELATION_ON:
        return DetectorSystem(_load_detector(cfg, stats, checkpoint), stats).to(device)
    if checkpoint.run is not None and checkpoint.has_relation_model:
        with blame(checkpoint.path):
            check_same_model(cfg, checkpoint.run.config)

    system = _relation_system(cfg, _load_network(cfg, stats, checkpoint, device), stats).to(device)
    for name, state in checkpoint.run.training["scorers"].items() if checkpoint.run else ():
        if name in system.observers:
            system.observers[name].load_state_dict(state)
    return system


def recount_statistics(system: System, cfg: CfgNode, stats: DatasetStats) -> None:
    """Replace what a loaded system counted on its checkpoint's training set by the counts of `stats`.

    That is the FREQ table, a head's own priors, and what the scorers observed. Learned weights stay.
    """
    if not isinstance(system, RelationSystem):
        return
    system.network.fusion.recount(stats)
    system.network.head.recount(stats)
    for name, observer in system.observers.items():
        observer.load_state_dict(schema.SCORER.build_named(name, cfg, stats).state_dict())


def _load_network(cfg: CfgNode, stats: DatasetStats, checkpoint: Checkpoint, device: torch.device) -> RelationNetwork:
    def build() -> RelationNetwork:
        detector = build_detector(cfg, stats.vocabulary.num_objects, False) if schema.reads_pixels(cfg) else None
        return build_network(cfg, stats, detector, is_new=False)

    # A plug-in's constructor may read its tensors' values or keep them anywhere, so it runs as it did in training.
    is_built_in = schema.HEAD.entry(cfg).part.__module__.startswith("maskrcnn_benchmark.")
    network = _uninitialised(build, device) if is_built_in else build().to(device)
    load_weights(network, checkpoint, network.head.upstream_names, network.unused_weights)
    if unsaved_tensors(network.head):
        with blame(checkpoint.path):
            _check_rebuilt_alike(network.head, build().head)
    return network


def _check_rebuilt_alike(head: nn.Module, rebuilt: nn.Module) -> None:
    """A tensor that is neither saved nor the same at every build would silently differ from the one in training."""
    rebuilt.load_state_dict(head.state_dict())
    second_build = unsaved_tensors(rebuilt)
    for name, tensor in unsaved_tensors(head).items():
        if tensor.grad_fn is not None:  # computed from the weights
            continue
        if not torch.allclose(tensor.cpu().to_dense(), second_build[name].cpu().to_dense(), equal_nan=True):
            raise InputError(
                f"does not hold the head's tensor `{name}`, which differs each time the head is built; "
                "save it with register_buffer, and train again"
            )


def _load_detector(cfg: CfgNode, stats: DatasetStats, checkpoint: Checkpoint) -> Detector:
    if not schema.has_detector(cfg):
        raise InputError(f"{checkpoint.path}: holds a detector, and CONV_BODY {cfg.MODEL.BACKBONE.CONV_BODY} has none")
    if checkpoint.run is not None:
        with blame(checkpoint.path):
            check_same_detector(cfg, checkpoint.run.config)
    detector = _uninitialised(lambda: build_detector(cfg, stats.vocabulary.num_objects, False), torch.device("cpu"))
    load_weights(detector, checkpoint, {}, (), prefix="detector.")
    return detector


def _uninitialised(build: Callable[[], Module], device: torch.device) -> Module:
    """Build without spending time on weights that are about to be replaced."""
    with torch.device("meta"):
        module = build()
    if unsaved_tensors(module):
        return build().to(device)  # it computes tensors that no checkpoint will fill
    return module.to_empty(device=device)


def _relation_system(cfg: CfgNode, network: RelationNetwork, stats: DatasetStats) -> RelationSystem:
    seam, scorers = schema.SCORER, schema.SCORER.registry
    observers = {name: seam.build_named(name, cfg, stats) for name in scorers if scorers[name].part.observes}
    return RelationSystem(
        network,
        schema.LOSS.build(cfg, stats),
        observers.get(cfg.TEST.RELATION.SCORER.NAME) or seam.build(cfg, stats),
        observers,
        stats,
        refine_labels=cfg.MODEL.ROI_RELATION_HEAD.OBJECT_CLASSIFICATION_REFINE,
        nms_threshold=cfg.TEST.RELATION.LATER_NMS_PREDICTION_THRES,
        relation_nms=cfg.TEST.RELATION.RELATION_NMS,
        smooths_labels=cfg.MODEL.ROI_RELATION_HEAD.LABEL_SMOOTHING_LOSS,
    )
