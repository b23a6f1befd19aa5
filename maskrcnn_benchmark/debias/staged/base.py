"""The base class of staged methods, what they work with, and their registry.

A staged method trains a first model, and derives from its outputs how to train the final one.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from maskrcnn_benchmark.common.registry import Configurable, Registry
from maskrcnn_benchmark.common.returned import wrong_return
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.annotations import RELATION_ROWS, ImageRecord, Ragged, Split, are_relations
from maskrcnn_benchmark.structures.statistics import DatasetStats

T = TypeVar("T")


@dataclass(frozen=True)
class ImageOutputs:
    """A model's outputs for all P ordered pairs of one image's annotated boxes."""

    record: ImageRecord  # the image's annotations
    pairs: np.ndarray  # [P, 2] the subject and the object, as rows of the record's boxes
    logits: np.ndarray  # [P, R] after the priors are added
    visual: np.ndarray  # [P, R] the head's logits, before that
    features: np.ndarray  # [P, any] what the classifier read
    object_features: np.ndarray | None  # [N, any] what the object classifier read, as in HeadOutput

    @cached_property
    def annotated(self) -> tuple[np.ndarray, np.ndarray]:
        """The annotated relations as rows of `record.relations`, and the same ones as rows of `pairs`.

        A box's relation to itself has no pair, and is left out of both.
        """
        num_boxes = len(self.record.boxes)
        row_of = np.full((num_boxes, num_boxes), -1)  # by subject and object
        row_of[self.pairs[:, 0], self.pairs[:, 1]] = np.arange(len(self.pairs))
        subjects, objects, _ = self.record.relations.T
        pair_rows = row_of[subjects, objects]
        has_pair = pair_rows >= 0
        return np.flatnonzero(has_pair), pair_rows[has_pair]

    def unannotated(self, overlapping: bool) -> np.ndarray:
        """The rows of `pairs` without a relation; with `overlapping`, only those whose boxes intersect.

        An image without relations has none, since it is not trained on.
        """
        has_relations = len(self.record.relations) > 0
        chosen = np.full(len(self.pairs), has_relations)
        _, annotated_rows = self.annotated
        chosen[annotated_rows] = False
        if overlapping:
            subject_boxes, object_boxes = self.record.boxes[self.pairs.T]
            chosen &= box_ops.intersection(subject_boxes, object_boxes) > 0
        return np.flatnonzero(chosen)


class EarlierModel(Protocol):
    """The trained model of an earlier stage."""

    @property
    def weights(self) -> Mapping[str, Tensor]:
        """Its tensors by name, such as `head.classifier.weight`."""

    @property
    def has_background(self) -> bool:
        """Whether its head predicts the background class."""

    @property
    def has_frequency(self) -> bool:
        """Whether its logits include FREQ."""

    def collect(self, split: Split, keep: Callable[[ImageOutputs], T]) -> list[T]:
        """Run the model on each image, and list what `keep` returns for its outputs, in the split's order.

        `keep` should return little, since every process gets all of it.
        """

    def stream(self, split: Split, keep: Callable[[ImageOutputs], T]) -> Iterator[T]:
        """The same, one image at a time, for what is too large to hold. Every process must read it to its end."""


class FirstModel(Protocol):
    """What `workshop.first_model` is."""

    def __call__(self, *, with_frequency: bool = True) -> EarlierModel:
        """The run's head, trained with cross-entropy, or STAGES.FIRST_MODEL. Later calls return the same model.

        `with_frequency` False trains it without FREQ, unless the final stage goes on from its weights.
        """


class Trainer(Protocol):
    """What `workshop.train` is."""

    def __call__(self, loss: str, *, with_frequency: bool = True, rate_factor: float = 1.0) -> EarlierModel:
        """Train the run's head in PredCls with the loss of this name, at `rate_factor` times the run's learning rate.

        A head that cannot do without FREQ keeps it, whatever `with_frequency` says.
        """


@dataclass(frozen=True)
class Workshop:
    """What a method works with. It has the training annotations alone, so it cannot touch the others."""

    split: Split  # the training annotations
    stats: DatasetStats  # what was counted on them
    device: torch.device  # for the method's tensor computations
    rng: np.random.Generator  # for all its random draws
    first_model: FirstModel  # call it to get the first model, as an EarlierModel
    train: Trainer  # call it to train a further one
    has_frequency: bool = True  # the final model has FREQ
    folder: Path | None = None  # the run's, for temporary files that are too large for /tmp

    def confusion(self) -> np.ndarray:
        """[R, R] how often the first model takes each true predicate, by row, for each foreground one, by column."""
        true, predicted = np.concatenate(self.first_model().collect(self.split, _true_and_predicted)).T
        num_predicates = self.split.vocabulary.num_predicates
        confusion = np.zeros((num_predicates, num_predicates), np.int64)
        np.add.at(confusion, (true, predicted), 1)
        return confusion

    def new_linear_layers(self, *prefixes: str) -> dict[str, Tensor]:
        """New tensors for the first model's linear layers under `prefixes`, from nn.Linear's initial distribution."""
        old, new = self.first_model().weights, {}
        for name, tensor in old.items():
            if name.startswith(prefixes):
                layer, _, _ = name.rpartition(".")
                bound = old[f"{layer}.weight"].shape[1] ** -0.5
                new[name] = torch.from_numpy(self.rng.uniform(-bound, bound, tensor.shape)).float()
        return new


@dataclass(frozen=True)
class FinalStage:
    """What a method changes for the final stage. None changes nothing."""

    relations: Ragged | None = None  # [M, 3] subject, object and predicate, to train on in place of the annotated ones
    # Tensors in place of the first model's, unless the method `trains` a new model. A new name needs `extend_model`.
    weights: Mapping[str, Tensor] | None = None


class StagedMethod(Configurable):
    """Uses earlier models to decide the labels or the weights from which the final stage starts.

    Its constructor takes its options alone, as keyword-only arguments, which become its config keys.
    """

    # What the final stage trains: a new model, or the first model's `output_layers`, or nothing more of it.
    trains: ClassVar[Literal["new_model", "output_layers", "nothing"]] = "new_model"
    # What the final model's FREQ is counted on: the annotations, or the method's new relations. `at_test` counts the
    # annotations too, but leaves FREQ out of training.
    frequency: ClassVar[Literal["annotated", "rewritten", "at_test"]] = "annotated"
    # Whether `prepare` calls `workshop.first_model`.
    needs_first_model: ClassVar[bool] = True
    # Whether the final stage trains with `build_loss` in place of the config's loss.
    has_loss: ClassVar[bool] = False

    def prepare(self, workshop: Workshop) -> FinalStage:
        """Run the earlier stages, and return a FinalStage, which says what the final one changes."""
        return FinalStage()

    @classmethod
    def extend_model(cls, model: nn.Module, weights: Mapping[str, Tensor]) -> None:
        """Called before any checkpoint is loaded. If `weights` has tensors that this method adds, give them a place."""

    @classmethod
    def before_training(cls, model: Any) -> None:
        """Adapt the final stage's relation model for its training."""
        if cls.frequency == "at_test" and model.fusion.frequency_bias is not None:
            model.fusion.frequency_bias.requires_grad_(False)
            model.fusion.register_forward_hook(_without_frequency_in_training)

    def build_loss(self, stats: DatasetStats, model: Any) -> Any:
        """A RelationLoss for the ModelInTraining. Before step 0, its `prepare` is called after the method's."""
        raise NotImplementedError


def _without_frequency_in_training(fusion: nn.Module, _: object, priors: Any) -> Any:
    if not fusion.training:
        return priors
    return replace(priors, total=torch.zeros_like(priors.total) if priors.embedding is None else priors.embedding)


def checked_final_stage(method: StagedMethod, workshop: Workshop) -> FinalStage:
    """What the method's `prepare` returns, if that fits the training set."""
    final = method.prepare(workshop)
    if not isinstance(final, FinalStage):
        raise wrong_return(method, "prepare", "a FinalStage", final)
    relations, split = final.relations, workshop.split
    if relations is None:
        return final
    if not isinstance(relations, Ragged) or len(relations.counts) != len(split):
        raise wrong_return(method, "prepare", "`relations` in the form of `workshop.split.relations`", relations)
    if not are_relations(relations.rows, split.boxes.counts[relations.images], split.vocabulary.num_predicates):
        raise wrong_return(method, "prepare", RELATION_ROWS, relations.rows)
    return final


def _true_and_predicted(outputs: ImageOutputs) -> np.ndarray:
    """[M, 2] the predicate of each annotated relation, and the model's best foreground one."""
    relation_rows, pair_rows = outputs.annotated
    true = outputs.record.relations[relation_rows, 2]
    predicted = outputs.logits[pair_rows, 1:].argmax(1) + 1
    return np.column_stack([true, predicted])


STAGED_METHODS: Registry[StagedMethod] = Registry("staged method", StagedMethod, "maskrcnn_benchmark.debias.staged")
