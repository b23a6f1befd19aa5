"""ACBS, alternating class-balanced sampling (Desai et al., Learning of Visual Relations, ICCV 2021)."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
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

_STEPS_PER_TURN = 100
_PREDICATE_CLASSIFIER = "head.classifier."
_ENTITY_CLASSIFIER = "head.object_classifier."  # the paper calls objects entities

Weights = dict[str, Tensor]


@dataclass(frozen=True)
class Examples:
    """The frozen features of P training pairs, and of the N objects of the split."""

    features: Tensor  # [P, D]
    offsets: Tensor  # [P, R] what the model adds to its classifier's logits
    predicates: Tensor  # [P]
    pairs: Tensor  # [P, 2] rows of the objects
    entity_features: Tensor | None  # [N, D]; None if the head has no linear object classifier
    labels: Tensor  # [N]


def _examples_of_image(outputs: ImageOutputs, with_background: bool) -> tuple[Any, ...]:
    """The image's part of Examples, as arrays: its annotated pairs, and one unrelated pair if `with_background`."""
    relation_rows, pair_rows = outputs.annotated
    predicates = outputs.record.relations[relation_rows, 2]
    unrelated = outputs.unannotated(overlapping=False)
    if with_background and len(unrelated):
        rng = np.random.default_rng(list(outputs.record.id.encode()))  # the same whichever process has the image
        pair_rows = np.append(pair_rows, rng.choice(unrelated))
        predicates = np.pad(predicates, (0, 1))  # with a 0, the background
    features, logits, pairs = outputs.features[pair_rows], outputs.logits[pair_rows], outputs.pairs[pair_rows]
    return features, logits, pairs, predicates, outputs.object_features


def _collect_examples(workshop: Workshop) -> Examples:
    """Run the first model once over the training set."""
    model = workshop.first_model()
    split = workshop.split
    images = model.collect(split, partial(_examples_of_image, with_background=model.has_background))
    features, logits, pairs, predicates, entity_features = zip(*images, strict=True)
    if not any(len(of_image) for of_image in predicates):
        raise InputError(f"{split.name}: has no relation between two boxes")

    all_features = _joined(features)
    return Examples(
        features=all_features,
        offsets=_joined(logits) - _classify(model.weights, _PREDICATE_CLASSIFIER, all_features),
        predicates=_joined(predicates),
        pairs=_joined([rows + first_row for rows, first_row in zip(pairs, split.labels.starts, strict=False)]),
        entity_features=None if entity_features[0] is None else _joined(entity_features),
        labels=torch.from_numpy(split.labels.rows),
    )


def _joined(arrays: Sequence[np.ndarray]) -> Tensor:
    return torch.from_numpy(np.concatenate(arrays))


def balanced_batches(labels: np.ndarray, per_class: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Endless batches of rows, `per_class` of every class that occurs, drawn with replacement."""
    classes = rows_by_key(labels)
    rows = np.concatenate(classes)
    sizes = np.array([len(class_rows) for class_rows in classes])[:, None]
    starts = sizes.cumsum(0) - sizes
    while True:
        drawn = rng.integers(sizes, size=(len(classes), per_class))
        yield rows[starts + drawn].ravel()


def distillation(student: Tensor, teacher: Tensor, temperature: float) -> Tensor:
    """T^2 x KL(teacher || student) at temperature T, averaged over the rows of [N, C] logits."""
    log_student = (student / temperature).log_softmax(1)
    log_teacher = (teacher.detach() / temperature).log_softmax(1)
    return temperature**2 * F.kl_div(log_student, log_teacher, reduction="batchmean", log_target=True)


def _classify(weights: Mapping[str, Tensor], prefix: str, features: Tensor) -> Tensor:
    """Apply the linear layer whose tensors' names start with `prefix`."""
    return F.linear(features, weights[f"{prefix}weight"], weights.get(f"{prefix}bias"))


def _new_classifier(workshop: Workshop, prefix: str) -> Weights:
    return {name: tensor.requires_grad_() for name, tensor in workshop.new_linear_layers(prefix).items()}


def _step(optimiser: torch.optim.Optimizer, loss: Tensor) -> None:
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()


@STAGED_METHODS.register("acbs", title="ACBS")
class ACBS(StagedMethod):
    """Retrains the first model's predicate and object classifiers in turn, on class-balanced batches.

    An epoch is 100 steps on predicates, which also train a teacher on their objects, then 100 on objects, which distil
    it. For a head with a background class, that is balanced as one more predicate.

    Args:
        epochs: The number of those epochs.
        learning_rate: Adam's rate at the start.
        halving_epochs: The rate halves after every so many epochs.
        per_predicate: Pairs of each predicate in a batch.
        per_entity: Objects of each class in a batch.
        alpha: A factor on the loss that distils the teacher into the object classifier.
        temperature: The temperature of that distillation.

    Details:
        - The first model's features are frozen and computed once, so this stage takes minutes. It uses neither the
          config's loss nor its sampler.
        - The head must end in a linear classifier. With `DT2Predictor`, this is DT2-ACBS.
        - The first model is trained in the run's task. A `STAGES.FIRST_MODEL` must have the run's architecture.
        - Each process holds a pair feature for every training relation in memory, which takes 16 kB at MOTIFS' full
          width.
        - It was not compared with outputs of the authors' code.
    """

    trains = "nothing"

    def __init__(
        self,
        *,
        epochs: Count = 20,
        learning_rate: NonNegative = 1e-3,
        halving_epochs: Count = 5,
        per_predicate: Count = 5,
        per_entity: Count = 2,
        alpha: NonNegative = 0.2,
        temperature: Annotated[float, Between(1e-3)] = 10.0,
    ):
        self.epochs = epochs
        self.learning_rate = learning_rate
        self.halving_epochs = halving_epochs
        self.per_predicate = per_predicate
        self.per_entity = per_entity
        self.alpha = alpha
        self.temperature = temperature

    @classmethod
    def check(cls, setup: Setup, options: Mapping[str, Any]) -> None:
        if not setup.head.classifier_is_linear:
            raise InputError("acbs retrains a linear classifier, which this head does not end in; try DT2Predictor")

    def prepare(self, workshop: Workshop) -> FinalStage:
        rng = workshop.rng
        examples = _collect_examples(workshop)
        has_entities = examples.entity_features is not None

        classifiers = _new_classifier(workshop, _PREDICATE_CLASSIFIER)
        teacher = {}
        if has_entities:
            teacher = _new_classifier(workshop, _ENTITY_CLASSIFIER)
            classifiers |= _new_classifier(workshop, _ENTITY_CLASSIFIER)
        optimiser = torch.optim.Adam([*classifiers.values(), *teacher.values()], self.learning_rate)
        schedule = torch.optim.lr_scheduler.StepLR(optimiser, self.halving_epochs, 0.5)

        pair_batches = balanced_batches(examples.predicates.numpy(), self.per_predicate, rng)
        object_batches = balanced_batches(examples.labels.numpy(), self.per_entity, rng)
        for _ in progress(range(self.epochs), "Balancing the classifiers", self.epochs, "epoch"):
            for _ in range(_STEPS_PER_TURN):
                _step(optimiser, self._predicate_loss(examples, next(pair_batches), classifiers, teacher))
            if has_entities:
                for _ in range(_STEPS_PER_TURN):
                    _step(optimiser, self._entity_loss(examples, next(object_batches), classifiers, teacher))
            schedule.step()
        return FinalStage(weights={name: tensor.detach() for name, tensor in classifiers.items()})

    def _predicate_loss(self, examples: Examples, rows: np.ndarray, classifiers: Weights, teacher: Weights) -> Tensor:
        """The P-step: the predicate classifier learns from these pairs, and the teacher from their objects."""
        logits = _classify(classifiers, _PREDICATE_CLASSIFIER, examples.features[rows]) + examples.offsets[rows]
        loss = F.cross_entropy(logits, examples.predicates[rows])
        if examples.entity_features is None:
            return loss
        objects = examples.pairs[rows].flatten()
        teacher_logits = _classify(teacher, _ENTITY_CLASSIFIER, examples.entity_features[objects])
        return loss + F.cross_entropy(teacher_logits, examples.labels[objects])

    def _entity_loss(self, examples: Examples, rows: np.ndarray, classifiers: Weights, teacher: Weights) -> Tensor:
        """The E-step: the object classifier learns from these objects' labels, and from the teacher."""
        assert examples.entity_features is not None
        features = examples.entity_features[rows]
        logits = _classify(classifiers, _ENTITY_CLASSIFIER, features)
        teacher_logits = _classify(teacher, _ENTITY_CLASSIFIER, features)
        loss = F.cross_entropy(logits, examples.labels[rows])
        return loss + self.alpha * distillation(logits, teacher_logits, self.temperature)
