"""ACBS, alternating class-balanced sampling (Desai et al., Learning of Visual Relations, ICCV 2021).

The first model's features are frozen, and its linear classifiers learn again from batches with all classes alike.
The features are computed once, so this stage takes minutes and has no steps of the usual loop.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.progress import progress
from maskrcnn_benchmark.common.registry import Between, Count, NonNegative, Setup
from maskrcnn_benchmark.debias.staged.base import STAGED_METHODS, FinalStage, ImageOutputs, StagedMethod, Workshop
from maskrcnn_benchmark.structures.annotations import rows_by_key

_STEPS_PER_TURN, _EPOCHS_PER_HALVING = 100, 20
_PREDICATES, _ENTITIES = "head.classifier.", "head.object_classifier."

Weights = dict[str, Tensor]


@dataclass(frozen=True)
class Examples:
    """M pairs and the N objects of their images."""

    features: Tensor  # [M, D]
    offsets: Tensor  # [M, R] what the model adds to its classifier's logits
    predicates: Tensor  # [M]
    ends: Tensor  # [M, 2] rows of the objects
    entity_features: Tensor | None  # [N, F]
    labels: Tensor  # [N]


def balanced_batches(labels: np.ndarray, per_class: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Endless rows, `per_class` of every class that occurs, drawn with replacement."""
    classes = rows_by_key(labels)
    rows, sizes = np.concatenate(classes), np.array([len(own) for own in classes])[:, None]
    while True:
        yield rows[sizes.cumsum(0) - sizes + rng.integers(sizes, size=(len(classes), per_class))].ravel()


def distillation(student: Tensor, teacher: Tensor, temperature: float) -> Tensor:
    """T^2 x KL(teacher || student), the mean over [n, C] logits."""
    ours, theirs = ((logits / temperature).log_softmax(1) for logits in (student, teacher.detach()))
    return temperature**2 * F.kl_div(ours, theirs, reduction="batchmean", log_target=True)


def _classify(weights: Mapping[str, Tensor], prefix: str, features: Tensor) -> Tensor:
    return F.linear(features, weights[f"{prefix}weight"], weights.get(f"{prefix}bias"))


@STAGED_METHODS.register("acbs", title="ACBS")
class ACBS(StagedMethod):
    """An epoch is 100 steps on predicates, which also train a teacher on their objects, then 100 on objects, which
    distil it with weight `alpha`. For a head with a background class, that is balanced as one more predicate.
    """

    trains = "nothing"

    def __init__(
        self,
        *,
        epochs: Count = 20,
        learning_rate: NonNegative = 1e-3,
        per_predicate: Count = 5,
        per_entity: Count = 2,
        alpha: NonNegative = 0.2,
        temperature: Annotated[float, Between(1e-3)] = 10.0,
    ):
        self.epochs, self.learning_rate, self.alpha, self.temperature = epochs, learning_rate, alpha, temperature
        self.per_predicate, self.per_entity = per_predicate, per_entity

    @classmethod
    def check(cls, setup: Setup, options: Mapping[str, Any]) -> None:
        if not setup.head.classifier_is_linear:
            raise InputError("acbs retrains a linear classifier, which this head does not end in; try DT2Predictor")

    def prepare(self, workshop: Workshop) -> FinalStage:
        old, examples = workshop.first_model().weights, self._examples(workshop)
        entities, rng = examples.entity_features, workshop.rng

        def renewed(prefix: str) -> Weights:
            bound = old[f"{prefix}weight"].shape[1] ** -0.5
            drawn = {name: rng.uniform(-bound, bound, old[name].shape) for name in old if name.startswith(prefix)}
            return {name: torch.from_numpy(values).float().requires_grad_() for name, values in drawn.items()}

        new, teacher = renewed(_PREDICATES), {} if entities is None else renewed(_ENTITIES)
        new |= {} if entities is None else renewed(_ENTITIES)
        optimiser = torch.optim.Adam([*new.values(), *teacher.values()], self.learning_rate)
        schedule = torch.optim.lr_scheduler.StepLR(optimiser, _EPOCHS_PER_HALVING, 0.5)
        pair_batches = balanced_batches(examples.predicates.numpy(), self.per_predicate, rng)
        object_batches = balanced_batches(examples.labels.numpy(), self.per_entity, rng)

        def on_predicates(rows: np.ndarray) -> Tensor:
            logits = _classify(new, _PREDICATES, examples.features[rows]) + examples.offsets[rows]
            loss, ends = F.cross_entropy(logits, examples.predicates[rows]), examples.ends[rows].flatten()
            if entities is None:
                return loss
            return loss + F.cross_entropy(_classify(teacher, _ENTITIES, entities[ends]), examples.labels[ends])

        def on_entities(rows: np.ndarray) -> Tensor:
            assert entities is not None
            logits, taught = (_classify(weights, _ENTITIES, entities[rows]) for weights in (new, teacher))
            own = F.cross_entropy(logits, examples.labels[rows])
            return own + self.alpha * distillation(logits, taught, self.temperature)

        turns = [(on_predicates, pair_batches), *([] if entities is None else [(on_entities, object_batches)])]
        for _ in progress(range(self.epochs), "Balancing the classifiers", self.epochs, "epoch"):
            for loss_of, batches in turns:
                for _ in range(_STEPS_PER_TURN):
                    optimiser.zero_grad()
                    loss_of(next(batches)).backward()
                    optimiser.step()
            schedule.step()
        return FinalStage(weights={name: tensor.detach() for name, tensor in new.items()})

    def _examples(self, workshop: Workshop) -> Examples:
        model, split = workshop.first_model(), workshop.split

        def keep(outputs: ImageOutputs) -> tuple[np.ndarray | None, ...]:
            relations, rows = outputs.annotated
            unrelated = outputs.unannotated(overlapping=False)
            if model.has_background and len(unrelated):  # one for each image, the same whichever process has it
                rows = np.append(rows, np.random.default_rng(list(outputs.record.id.encode())).choice(unrelated))
            predicates = np.pad(outputs.record.relations[relations, 2], (0, len(rows) - len(relations)))
            return (
                outputs.features[rows],
                outputs.logits[rows],
                predicates,
                outputs.pairs[rows],
                outputs.object_features,
            )

        columns: list[Any] = list(zip(*model.collect(split, keep), strict=True))
        columns[3] = [ends + start for ends, start in zip(columns[3], split.labels.starts, strict=False)]
        features, logits, predicates, ends = (torch.from_numpy(np.concatenate(column)) for column in columns[:4])
        if not len(predicates):
            raise InputError(f"{split.name}: has no relation between two boxes")
        entities = None if columns[4][0] is None else torch.from_numpy(np.concatenate(columns[4]))
        offsets = logits - _classify(model.weights, _PREDICATES, features)
        return Examples(features, offsets, predicates, ends, entities, torch.from_numpy(split.labels.rows))
