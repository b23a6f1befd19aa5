"""A network together with what trains it and what decodes its output."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskrcnn_benchmark.debias.loss import RelationLoss
from maskrcnn_benchmark.debias.scorer import Scorer
from maskrcnn_benchmark.modeling.detector.faster_rcnn import Detector
from maskrcnn_benchmark.modeling.layers.linear import idle
from maskrcnn_benchmark.modeling.layers.normalisation import LocalBatchNorm, NormalisedLinear
from maskrcnn_benchmark.modeling.relation.decoding import decode
from maskrcnn_benchmark.modeling.relation.network import NetworkOutput, RelationNetwork
from maskrcnn_benchmark.structures.annotations import Task
from maskrcnn_benchmark.structures.batch import Batch
from maskrcnn_benchmark.structures.distributed import global_mean, global_ratio
from maskrcnn_benchmark.structures.graph import PairTargets, by_image
from maskrcnn_benchmark.structures.scene_graph import SceneGraph
from maskrcnn_benchmark.structures.statistics import DatasetStats

_LABEL_SMOOTHING = 0.01  # Scene-Graph-Benchmark's constant


class System(nn.Module):
    network: nn.Module  # its state is a checkpoint's weights
    loss: nn.Module  # its state is part of a checkpoint's training state
    observers: nn.ModuleDict  # the scorers that watch training, by name; so is theirs
    stats: DatasetStats
    task: Task

    def forward(self, batch: Batch, num_images: int) -> dict[str, Tensor]:
        """The losses of this process's part of a batch of `num_images`; the same names on every process."""
        raise NotImplementedError

    def predict(self, batch: Batch) -> list[SceneGraph]:
        """Boxes are in the resized images."""
        raise NotImplementedError

    def lr_factor(self, parameter_name: str) -> float:
        return 1.0

    def check_ready(self) -> None:
        """Raise InputError if it cannot predict."""


class RelationSystem(System):
    network: RelationNetwork
    loss: RelationLoss

    def __init__(
        self,
        network: RelationNetwork,
        loss: RelationLoss,
        scorer: Scorer,
        observers: Mapping[str, Scorer],
        stats: DatasetStats,
        refine_labels: bool,
        nms_threshold: float,
        relation_nms: bool,
        smooths_labels: bool,
    ):
        super().__init__()
        self.network, self.loss, self.scorer, self.stats, self.task = network, loss, scorer, stats, network.task
        self.refine_labels, self.nms_threshold = refine_labels, nms_threshold
        self.relation_nms, self.smooths_labels = relation_nms, smooths_labels
        self.observers = nn.ModuleDict(observers)
        self._fixed_norms: list[nn.Module] = []

    def train_only(self, prefixes: tuple[str, ...]) -> None:
        """Freeze the network's other tensors, the statistics of their batch norms included."""
        for name, parameter in self.network.named_parameters():
            parameter.requires_grad_(parameter.requires_grad and name.startswith(prefixes))
        norms = (each for each in self.network.modules() if isinstance(each, NormalisedLinear | LocalBatchNorm))
        self._fixed_norms = [norm for norm in norms if not any(each.requires_grad for each in norm.parameters())]

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for norm in self._fixed_norms:
            norm.eval()
        return self

    def check_ready(self) -> None:
        self.scorer.check_ready()

    def forward(self, batch: Batch, num_images: int) -> dict[str, Tensor]:
        output = self.network(batch)
        pairs, labels, relations = output.pairs, output.objects.targets, output.relations
        assert pairs.targets is not None and pairs.supervised is not None and labels is not None
        if len(pairs.supervised) < len(pairs):
            relations = relations.rows(pairs.supervised)
        targets = PairTargets(pairs.targets[pairs.supervised], num_images)
        with torch.no_grad():
            for scorer in self.observers.values():
                assert isinstance(scorer, Scorer)
                scorer.observe(relations, targets)
        predicate_loss = self.loss(relations, targets)
        if self.smooths_labels:
            logits = relations.predicate_logits
            predicate_loss = _smoothed(predicate_loss, logits if self.network.head.has_background else logits[:, 1:])
        losses = {"predicates": _over_processes(predicate_loss, len(pairs.supervised))}
        if self.task is not Task.PREDCLS and self.network.head.refines_labels:
            object_logits = output.head.object_logits.float()
            object_loss = self.loss.of_objects(object_logits, labels, num_images)
            if self.smooths_labels:
                object_loss = _smoothed(object_loss, object_logits)
            losses["objects"] = _over_processes(object_loss, len(labels))
        if output.classifier_logits is not None:
            losses["box_classifier"] = global_mean(F.cross_entropy(output.classifier_logits, labels, reduction="none"))
        if not len(pairs.supervised):
            losses["predicates"] = losses["predicates"] + idle(self)
        return losses | dict(output.head.losses)

    def take_objects_as(self, task: Task) -> None:
        """Get boxes and labels as another task does. The head stays what it was built as."""
        self.task = self.network.task = task

    def predict(self, batch: Batch, with_features: bool = False) -> list[SceneGraph]:
        output, features = self.network(batch), None
        if with_features:
            own = output.head.object_features
            if self.network.object_features is not None and own is None:
                own = output.scene.object_features
            features = output.objects.boxes[:, :0] if own is None else own, output.relations.pair_features
        return next(self.decode(output, [self.scorer], features))

    def decode(
        self, output: NetworkOutput, scorers: Iterable[Scorer], features: tuple[Tensor, Tensor] | None = None
    ) -> Iterator[list[SceneGraph]]:
        logits = output.head.object_logits if self.refine_labels else output.objects.logits
        scorings = (scorer(output.relations) for scorer in scorers)
        return decode(output.objects, output.pairs, logits, scorings, self.nms_threshold, self.relation_nms, features)

    def lr_factor(self, parameter_name: str) -> float:
        is_feature = parameter_name.startswith(("network.object_features.", "network.union_features."))
        return self.network.head.feature_lr_factor if is_feature else 1.0


def _smoothed(cross_entropy: Tensor, logits: Tensor) -> Tensor:
    """The mean cross-entropy of [rows, classes] logits, had a share of each label been spread over all classes."""
    against_uniform = -logits.log_softmax(1).mean()
    return (1 - _LABEL_SMOOTHING) * cross_entropy + _LABEL_SMOOTHING * against_uniform


def _over_processes(mean: Tensor, count: int) -> Tensor:
    """From a mean over this process's `count` rows, NaN if there are none, to its part of the mean over all."""
    return global_ratio(mean * count if count else mean.nan_to_num() * 0, count)


class DetectorSystem(System):
    def __init__(self, detector: Detector, stats: DatasetStats):
        super().__init__()
        self.network = nn.ModuleDict({"detector": detector})  # the same tensor names as in a relation model
        self.loss, self.stats, self.task = nn.Identity(), stats, Task.DETECTION
        self.observers = nn.ModuleDict()

    @property
    def detector(self) -> Detector:
        detector = self.network.get_submodule("detector")
        assert isinstance(detector, Detector)
        return detector

    def forward(self, batch: Batch, num_images: int) -> dict[str, Tensor]:
        return self.detector.losses(batch)

    def predict(self, batch: Batch) -> list[SceneGraph]:
        no_pairs = np.zeros((0, 2), np.int64), np.zeros((0, self.stats.vocabulary.num_predicates), np.float32)
        found = self.detector.detect(batch, self.detector.pyramid(batch))
        columns = (by_image(values, found.counts) for values in (found.boxes, found.labels, found.scores))
        return [SceneGraph(boxes, labels, scores, *no_pairs) for boxes, labels, scores in zip(*columns, strict=True)]
