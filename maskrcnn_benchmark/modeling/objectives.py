"""What training minimises: a model together with its losses, and all else that only training needs."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskrcnn_benchmark.common.distributed import global_mean, global_ratio
from maskrcnn_benchmark.debias.losses.base import RelationLoss
from maskrcnn_benchmark.debias.scorers.base import Scorer
from maskrcnn_benchmark.modeling.layers.linear import idle
from maskrcnn_benchmark.modeling.layers.normalisation import LocalBatchNorm, NormalisedLinear
from maskrcnn_benchmark.modeling.models import Model, SceneGraphModel
from maskrcnn_benchmark.modeling.perception.faster_rcnn import FasterRCNN
from maskrcnn_benchmark.modeling.relation.model import ModelOutput
from maskrcnn_benchmark.modeling.relation.sampling import TrainingPairs, with_targets
from maskrcnn_benchmark.structures.annotations import Task
from maskrcnn_benchmark.structures.batch import Batch
from maskrcnn_benchmark.structures.outputs import PairTargets

_LABEL_SMOOTHING = 0.01  # Scene-Graph-Benchmark's constant


class Objective(nn.Module):
    """The module that DistributedDataParallel wraps. Calling it gives the losses of a batch."""

    def __init__(self, model: Model, loss: RelationLoss, observers: Mapping[str, Scorer]):
        """`observers` are the scorers that watch training, so that a test can choose any of them."""
        super().__init__()
        self.model = model
        self.loss = loss
        self.observers = nn.ModuleDict(observers)

    def forward(self, batch: Batch, num_images: int) -> dict[str, Tensor]:
        """The losses of this process's part of a batch of `num_images`. Every process returns the same names."""
        raise NotImplementedError

    def trainable_parameters(self) -> dict[str, nn.Parameter]:
        """By their names in a checkpoint."""
        parameters = {}
        for prefix, part in (self.model.saved_parts() | {"loss.": self.loss}).items():
            for name, parameter in part.named_parameters():
                if parameter.requires_grad:
                    parameters[prefix + name] = parameter
        return parameters

    def lr_factor(self, parameter_name: str) -> float:
        return 1.0

    def observer_states(self) -> dict[str, Any]:
        return {name: dict(scorer.state_dict()) for name, scorer in self.observers.items()}

    def load_observer_states(self, states: Mapping[str, Any]) -> None:
        for name, scorer in self.observers.items():
            if name in states:
                scorer.load_state_dict(states[name])


class DetectorObjective(Objective):
    def __init__(self, model: Model):
        super().__init__(model, RelationLoss(), {})

    def forward(self, batch: Batch, num_images: int) -> dict[str, Tensor]:
        assert isinstance(self.model.perception, FasterRCNN)
        return self.model.perception.losses(batch)


class RelationObjective(Objective):
    model: SceneGraphModel

    def __init__(
        self,
        model: SceneGraphModel,
        loss: RelationLoss,
        observers: Mapping[str, Scorer],
        choose_pairs: TrainingPairs,
        smooths_labels: bool,
    ):
        super().__init__(model, loss, observers)
        self.choose_pairs = choose_pairs
        self.smooths_labels = smooths_labels
        self._fixed_norms: list[nn.Module] = []

    def forward(self, batch: Batch, num_images: int) -> dict[str, Tensor]:
        task, relation_model = self.model.spec.task, self.model.relation_model
        percept = self.model.perceive(batch, task)
        percept, box_logits = relation_model.classify_boxes(percept)
        objects = with_targets(percept.objects, batch, self.choose_pairs.match_iou)
        pairs = self.choose_pairs(batch, objects)
        output = relation_model(replace(percept, objects=objects), pairs)

        assert objects.targets is not None
        losses = {"predicates": self._predicate_loss(output, num_images)}
        if task is not Task.PREDCLS and relation_model.head.refines_labels:
            losses["objects"] = self._object_loss(output.head.object_logits.float(), objects.targets, num_images)
        if box_logits is not None:
            losses["box_classifier"] = global_mean(F.cross_entropy(box_logits, objects.targets, reduction="none"))
        return losses | dict(output.head.losses)

    def train_only(self, prefixes: tuple[str, ...]) -> None:
        """Freeze the relation model's other tensors, the statistics of their batch norms included."""
        relation_model = self.model.relation_model
        for name, parameter in relation_model.named_parameters():
            if not name.startswith(prefixes):
                parameter.requires_grad_(False)
        for module in relation_model.modules():
            is_frozen = not any(parameter.requires_grad for parameter in module.parameters())
            if is_frozen and isinstance(module, NormalisedLinear | LocalBatchNorm):
                self._fixed_norms.append(module)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for norm in self._fixed_norms:
            norm.eval()
        return self

    def lr_factor(self, parameter_name: str) -> float:
        if parameter_name.startswith(("object_features.", "union_features.")):
            return self.model.relation_model.head.feature_lr_factor
        return 1.0

    def _predicate_loss(self, output: ModelOutput, num_images: int) -> Tensor:
        pairs, relations = output.pairs, output.relations
        assert pairs.targets is not None and pairs.supervised is not None
        count = len(pairs.supervised)
        if count < len(pairs):
            relations = relations.rows(pairs.supervised)
        targets = PairTargets(pairs.targets[pairs.supervised], num_images)
        with torch.no_grad():
            for scorer in self.observers.values():
                assert isinstance(scorer, Scorer)
                scorer.observe(relations, targets)

        loss = self.loss(relations, targets)
        if self.smooths_labels:
            logits = relations.predicate_logits
            loss = _smoothed(loss, logits if self.model.relation_model.head.has_background else logits[:, 1:])
        loss = _over_processes(loss, count)
        return loss if count else loss + idle(self)

    def _object_loss(self, logits: Tensor, labels: Tensor, num_images: int) -> Tensor:
        loss = self.loss.of_objects(logits, labels, num_images)
        if self.smooths_labels:
            loss = _smoothed(loss, logits)
        return _over_processes(loss, len(labels))


def _smoothed(cross_entropy: Tensor, logits: Tensor) -> Tensor:
    """The mean cross-entropy of [rows, classes] logits, had a share of each label been spread over all classes."""
    against_uniform = -logits.log_softmax(1).mean()
    return (1 - _LABEL_SMOOTHING) * cross_entropy + _LABEL_SMOOTHING * against_uniform


def _over_processes(mean: Tensor, count: int) -> Tensor:
    """From a mean over this process's `count` rows, NaN if there are none, to its part of the mean over all."""
    total = mean * count if count else mean.nan_to_num() * 0
    return global_ratio(total, count)
