"""What the training of a two-stage model minimises."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskrcnn_benchmark.common.distributed import global_mean, global_ratio
from maskrcnn_benchmark.common.returned import check_loss_names, check_losses, check_tensor, wrong_return
from maskrcnn_benchmark.debias.losses.base import RelationLoss
from maskrcnn_benchmark.debias.scorers.base import Scorer
from maskrcnn_benchmark.modeling.heads.base import RelationHead
from maskrcnn_benchmark.modeling.layers.normalisation import LocalBatchNorm, NormalisedLinear, Standardised
from maskrcnn_benchmark.modeling.models.two_stage.in_training import Student
from maskrcnn_benchmark.modeling.models.two_stage.spec import TrainingSpec
from maskrcnn_benchmark.modeling.perception.base import Percept
from maskrcnn_benchmark.modeling.relation.model import CLASSIFIER_PREFIX, ModelInput, ModelOutput, RelationModel
from maskrcnn_benchmark.modeling.relation.sampling import with_targets
from maskrcnn_benchmark.structures.annotations import Task
from maskrcnn_benchmark.structures.batch import Batch
from maskrcnn_benchmark.structures.outputs import PairTargets
from maskrcnn_benchmark.structures.statistics import DatasetStats

_LABEL_SMOOTHING = 0.01  # Scene-Graph-Benchmark's constant


class Objective(nn.Module):
    """The choice of pairs, the loss, and the scorers that watch. Calling it gives the losses of a batch."""

    def __init__(self, spec: TrainingSpec, trained_on: DatasetStats, model: Student, observers: Mapping[str, Scorer]):
        super().__init__()
        self.loss = _loss(spec, trained_on, model)
        self.observers = nn.ModuleDict(observers)
        self.choose_pairs = spec.pairs
        self.smooths_labels = spec.smooths_labels
        spec.stages.cls.before_training(model.module)
        self._fixed_norms = _freeze(model.module, spec.stages.cls.trains)

    def forward(self, model: RelationModel, percept: Percept, batch: Batch) -> dict[str, Tensor]:
        output, box_logits = self.run_model(model, percept, batch)
        head, labels = model.head, output.objects.targets
        assert labels is not None

        losses = self._predicate_losses(head, output, batch)
        others: dict[str, Tensor] = {}
        if model.head_spec.task is not Task.PREDCLS and head.refines_labels:
            others |= self._object_loss(head, output.head.object_logits.float(), labels, batch.num_images)
        if box_logits is not None:
            others["box_classifier"] = global_mean(F.cross_entropy(box_logits, labels, reduction="none"))
        check_loss_names(self.loss.registered_as, losses, taken=others)
        check_loss_names(head.registered_as, output.head.losses, taken=losses | others)
        return losses | others | dict(output.head.losses)

    def run_model(self, model: RelationModel, percept: Percept, batch: Batch) -> tuple[ModelOutput, Tensor | None]:
        """The output on a sample of pairs, and the [N, C] logits of the model's classifier of boxes if it has one."""
        percept, box_logits = model.classify_boxes(percept)
        objects = with_targets(percept.objects, batch, self.choose_pairs.match_iou)
        pairs = self.choose_pairs(batch, objects)
        return model(ModelInput(replace(percept, objects=objects), pairs, batch.step, batch)), box_logits

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for norm in self._fixed_norms:
            norm.eval()
        return self

    def _predicate_losses(self, head: RelationHead, output: ModelOutput, batch: Batch) -> dict[str, Tensor]:
        relations, supervised = output.relations, output.pairs.supervised
        assert supervised is not None
        count = len(supervised)
        if count < len(output.pairs):
            relations = relations.rows(supervised)
        pairs = relations.pairs
        assert pairs.targets is not None and pairs.draws is not None
        # A loss may edit its copy of the targets.
        targets = PairTargets(pairs.targets.clone(), batch.num_images, batch.step, pairs.draws)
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

    def _object_loss(self, head: RelationHead, logits: Tensor, labels: Tensor, num_images: int) -> dict[str, Tensor]:
        loss = self.loss.of_objects(logits, labels, num_images)
        check_tensor(self.loss, "of_objects", loss, {})
        if self.smooths_labels:
            loss = _smoothed(loss, logits)
        return _over_processes({"objects": loss}, len(labels), head.object_loss_weight)


def _loss(spec: TrainingSpec, stats: DatasetStats, model: Student) -> RelationLoss:
    """The staged method's loss if it has one, or else the config's, which gets the model if it asks for it."""
    if spec.stages.cls.has_loss:
        return spec.stages.build().build_loss(stats, model)
    arguments = inspect.signature(spec.loss.cls).parameters.values()
    required = [each for each in arguments if each.kind is each.POSITIONAL_OR_KEYWORD and each.default is each.empty]
    return spec.loss.build(stats, model) if len(required) > 1 else spec.loss.build(stats)


def _freeze(model: RelationModel, trains: str) -> list[nn.Module]:
    """Freeze what the final stage of a method does not train. Returns the batch norms whose statistics must stay."""
    if trains == "new_model":
        return []
    trained = [CLASSIFIER_PREFIX]  # a loss's classifier is new
    if trains == "output_layers":
        trained += ["fusion.", *(f"head.{prefix}" for prefix in model.head.output_layers)]
    for name, parameter in model.named_parameters():
        if not name.startswith(tuple(trained)):
            parameter.requires_grad_(False)
    norms = [each for each in model.modules() if isinstance(each, NormalisedLinear | LocalBatchNorm | Standardised)]
    return [norm for norm in norms if not any(parameter.requires_grad for parameter in norm.parameters())]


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
