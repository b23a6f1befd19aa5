"""What training minimises: a model together with its losses, and all else that only training needs."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskrcnn_benchmark.common.distributed import global_mean, global_ratio
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.returned import check_losses, check_tensor, wrong_return
from maskrcnn_benchmark.debias.losses.base import RelationLoss
from maskrcnn_benchmark.debias.scorers.base import Scorer
from maskrcnn_benchmark.modeling.layers.linear import idle
from maskrcnn_benchmark.modeling.layers.normalisation import LocalBatchNorm, NormalisedLinear, Standardised
from maskrcnn_benchmark.modeling.models import CLASSIFIER_PREFIX, Model, SceneGraphModel
from maskrcnn_benchmark.modeling.perception.faster_rcnn import FasterRCNN
from maskrcnn_benchmark.modeling.relation.model import ModelInput, ModelOutput
from maskrcnn_benchmark.modeling.relation.sampling import TrainingPairs, with_targets
from maskrcnn_benchmark.structures.annotations import Task
from maskrcnn_benchmark.structures.batch import Batch
from maskrcnn_benchmark.structures.outputs import PairTargets

_LABEL_SMOOTHING = 0.01  # Scene-Graph-Benchmark's constant
_LOGGED_BESIDES = ("loss", "gradient_norm", "learning_rate", "loss_scale", "skipped_steps")


class Objective(nn.Module):
    """The module that DistributedDataParallel wraps. Calling it gives the losses of a batch."""

    def __init__(self, model: Model, loss: RelationLoss, observers: Mapping[str, Scorer]):
        """`observers` are the scorers that watch training, so that a test can choose any of them."""
        super().__init__()
        self.model = model
        self.loss = loss
        self.observers = nn.ModuleDict(observers)

    def forward(self, batch: Batch, num_images: int, step: int = 1) -> dict[str, Tensor]:
        """The losses of this process's part of a batch of `num_images`. Steps count from 1."""
        raise NotImplementedError

    def trainable_parameters(self) -> dict[str, nn.Parameter]:
        """By their names in a checkpoint. One that a loss shares with the model is listed once."""
        names: dict[nn.Parameter, str] = {}
        for prefix, part in (self.model.saved_parts() | {"loss.": self.loss}).items():
            for name, parameter in part.named_parameters():
                if parameter.requires_grad:
                    names.setdefault(parameter, prefix + name)
        return {name: parameter for parameter, name in names.items()}

    def trained_parts(self) -> list[nn.Module]:
        """The modules that a step may change."""
        return [self]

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

    def forward(self, batch: Batch, num_images: int, step: int = 1) -> dict[str, Tensor]:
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

    def forward(self, batch: Batch, num_images: int, step: int = 1) -> dict[str, Tensor]:
        task, head = self.model.spec.task, self.model.relation_model.head
        output, box_logits = self.run_model(batch, step)
        labels = output.objects.targets
        assert labels is not None

        losses = self._predicate_losses(output, num_images, step)
        others: dict[str, Tensor] = {}
        if task is not Task.PREDCLS and head.refines_labels:
            others |= self._object_loss(output.head.object_logits.float(), labels, num_images)
        if box_logits is not None:
            others["box_classifier"] = global_mean(F.cross_entropy(box_logits, labels, reduction="none"))
        _check_names(self.loss.registered_as, losses, taken=others)
        _check_names(head.registered_as, output.head.losses, taken=losses | others)
        losses |= others | dict(output.head.losses)
        if any(loss.requires_grad for loss in losses.values()):
            return losses
        return {name: loss + idle(self) for name, loss in losses.items()}  # the others wait for this backward pass

    def run_model(self, batch: Batch, step: int) -> tuple[ModelOutput, Tensor | None]:
        """The output on a sample of pairs, and the [N, C] logits of the model's classifier of boxes if it has one."""
        relation_model = self.model.relation_model
        percept = self.model.perceive(batch, self.model.spec.task)
        percept, box_logits = relation_model.classify_boxes(percept)
        objects = with_targets(percept.objects, batch, self.choose_pairs.match_iou)
        pairs = self.choose_pairs(batch, objects)
        return relation_model(ModelInput(replace(percept, objects=objects), pairs, step, batch)), box_logits

    def trained_parts(self) -> list[nn.Module]:
        return [self.model.relation_model, self.loss, self.observers]

    def train_only(self, prefixes: tuple[str, ...]) -> None:
        """Freeze the relation model's other tensors, the statistics of their batch norms included.

        A loss's classifier is new, and so is always trained.
        """
        relation_model = self.model.relation_model
        for name, parameter in relation_model.named_parameters():
            if not name.startswith((*prefixes, CLASSIFIER_PREFIX)):
                parameter.requires_grad_(False)
        for module in relation_model.modules():
            is_frozen = not any(parameter.requires_grad for parameter in module.parameters())
            if is_frozen and isinstance(module, NormalisedLinear | LocalBatchNorm | Standardised):
                self._fixed_norms.append(module)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for norm in self._fixed_norms:
            norm.eval()
        return self

    def lr_factor(self, parameter_name: str) -> float:
        return self.model.relation_model.head.lr_factor(parameter_name)

    def _predicate_losses(self, output: ModelOutput, num_images: int, step: int) -> dict[str, Tensor]:
        head, relations = self.model.relation_model.head, output.relations
        supervised = output.pairs.supervised
        assert supervised is not None
        count = len(supervised)
        if count < len(output.pairs):
            relations = relations.rows(supervised)
        pairs = relations.pairs
        assert pairs.targets is not None and pairs.draws is not None
        targets = PairTargets(pairs.targets.clone(), num_images, step, pairs.draws)  # a loss may edit its copy
        with torch.no_grad():
            for scorer in self.observers.values():
                assert isinstance(scorer, Scorer)
                scorer.observe(relations, targets)

        means = self._named(self.loss(relations, targets), relations.predicate_logits)
        if self.smooths_labels:
            logits = relations.predicate_logits if head.has_background else relations.predicate_logits[:, 1:]
            first = next(iter(means))
            means[first] = _smoothed(means[first], logits)
        return _over_processes(means, count, head.predicate_loss_weight)

    def _named(self, returned: Any, logits: Tensor) -> dict[str, Tensor]:
        """What the loss has returned, checked, and by name."""
        if isinstance(returned, Mapping) and returned:
            check_losses(self.loss, "forward", returned)
            losses = dict(returned)
        elif isinstance(returned, Tensor) and returned.ndim == 0:
            losses = {"predicates": returned}
        else:
            raise wrong_return(self.loss, "forward", "a scalar tensor, or a dict of them by name", returned)
        if len(logits) and logits.requires_grad and not any(loss.requires_grad for loss in losses.values()):
            raise wrong_return(self.loss, "forward", "a loss that has a gradient", "a constant, which trains nothing")
        return losses

    def _object_loss(self, logits: Tensor, labels: Tensor, num_images: int) -> dict[str, Tensor]:
        loss = self.loss.of_objects(logits, labels, num_images)
        check_tensor(self.loss, "of_objects", loss, {})
        if self.smooths_labels:
            loss = _smoothed(loss, logits)
        weight = self.model.relation_model.head.object_loss_weight
        return _over_processes({"objects": loss}, len(labels), weight)


def _check_names(part: str, losses: Mapping[str, Tensor], taken: Mapping[str, Tensor]) -> None:
    for name in losses:
        if name in taken or name in _LOGGED_BESIDES:
            raise InputError(f"{part} returns a loss named {name!r}, and the log has that name already; rename it")


def _smoothed(cross_entropy: Tensor, logits: Tensor) -> Tensor:
    """The mean cross-entropy of [rows, classes] logits, had a share of each label been spread over all classes."""
    against_uniform = -logits.log_softmax(1).mean()
    return (1 - _LABEL_SMOOTHING) * cross_entropy + _LABEL_SMOOTHING * against_uniform


def _over_processes(means: Mapping[str, Tensor], count: int, weight: float) -> dict[str, Tensor]:
    """From means over this process's `count` rows, NaN if there are none, to its parts of the means over all."""
    device = next(iter(means.values())).device
    factor = global_ratio(torch.full((), weight, device=device), count)
    totals = {name: mean * count if count else mean.nan_to_num() * 0 for name, mean in means.items()}
    return {name: total * factor for name, total in totals.items()}
