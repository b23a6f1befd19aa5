"""The seam for methods that train a first model, and derive from its outputs how to train the final one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Literal, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor

from maskrcnn_benchmark.common.registry import Configurable, Registry
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.annotations import ImageRecord, Ragged, Split
from maskrcnn_benchmark.structures.statistics import DatasetStats

T = TypeVar("T")


@dataclass(frozen=True)
class ImageOutputs:
    """What a model says of all p ordered pairs of one image's annotated boxes."""

    record: ImageRecord
    pairs: np.ndarray  # [p, 2]
    logits: np.ndarray  # [p, R] after fusion
    visual: np.ndarray  # [p, R] the head's own
    features: np.ndarray  # [p, D]
    object_features: np.ndarray | None  # [N, F] as in HeadOutput

    @cached_property
    def annotated(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows of the record's relations, and their rows of `pairs`. A box's relation to itself has none."""
        table = np.full((len(self.record.boxes),) * 2, -1)
        table[self.pairs[:, 0], self.pairs[:, 1]] = np.arange(len(self.pairs))
        rows = table[self.record.relations[:, 0], self.record.relations[:, 1]]
        return np.flatnonzero(rows >= 0), rows[rows >= 0]

    def unannotated(self, overlapping: bool) -> np.ndarray:
        """Rows of `pairs`; none in an image without relations, which is not trained on."""
        chosen = np.full(len(self.pairs), len(self.record.relations) > 0)
        chosen[self.annotated[1]] = False
        if overlapping:
            chosen &= box_ops.intersection(*self.record.boxes[self.pairs.T]) > 0
        return np.flatnonzero(chosen)


class EarlierModel(Protocol):
    @property
    def weights(self) -> Mapping[str, Tensor]: ...

    @property
    def has_background(self) -> bool: ...

    @property
    def has_frequency(self) -> bool:
        """Whether its logits include FREQ."""

    def collect(self, split: Split, keep: Callable[[ImageOutputs], T]) -> list[T]:
        """`keep` of each image, in order. It should return little, since every process gets all of it."""


class FirstModel(Protocol):
    def __call__(self, *, with_frequency: bool = True) -> EarlierModel:
        """The run's head, trained with cross-entropy, or STAGES.FIRST_MODEL. Later calls return the same model.

        `with_frequency` False trains it without FREQ, unless the final stage goes on from its weights.
        """


class Trainer(Protocol):
    def __call__(self, loss: str, *, with_frequency: bool = True, rate_factor: float = 1.0) -> EarlierModel:
        """Train the run's head in PredCls with the loss of this name, at `rate_factor` times the run's learning rate.

        A head that cannot do without FREQ keeps it, whatever `with_frequency` says.
        """


@dataclass(frozen=True)
class Workshop:
    """What a method works with. It has the training annotations alone, so it cannot touch the others."""

    split: Split
    stats: DatasetStats
    device: torch.device
    rng: np.random.Generator
    first_model: FirstModel
    train: Trainer
    has_frequency: bool = True  # the final model has FREQ


@dataclass(frozen=True)
class FinalStage:
    relations: Ragged | None = None  # in place of the annotated ones
    # In place of the first model's, for a method that retrains it. An [R, R] "transition" is a fixed map of the logits.
    weights: Mapping[str, Tensor] | None = None


class StagedMethod(Configurable):
    """A method's constructor takes its options alone, as keyword-only arguments."""

    # What the final stage trains: a new model, or the first model's `output_layers`, or nothing more of it.
    trains: ClassVar[Literal["new_model", "output_layers", "nothing"]] = "new_model"
    # FREQ is counted on the annotations or on the new relations; `at_test` is the former, left out of training.
    frequency: ClassVar[Literal["annotated", "rewritten", "at_test"]] = "annotated"
    needs_first_model: ClassVar[bool] = True

    def prepare(self, workshop: Workshop) -> FinalStage:
        return FinalStage()


def confusion_of(model: EarlierModel, split: Split) -> np.ndarray:
    """[R, R] counts of each true predicate, by row, against the best foreground one."""

    def keep(outputs: ImageOutputs) -> np.ndarray:
        relations, rows = outputs.annotated
        return np.column_stack([outputs.record.relations[relations, 2], outputs.logits[rows, 1:].argmax(1) + 1])

    confusion = np.zeros((split.vocabulary.num_predicates,) * 2, np.int64)
    np.add.at(confusion, tuple(np.concatenate(model.collect(split, keep)).T), 1)
    return confusion


def most_frequent(stats: DatasetStats, count: int) -> np.ndarray:
    return np.argsort(-stats.predicate_counts[1:].numpy(), kind="stable")[:count] + 1


STAGED_METHODS: Registry[StagedMethod] = Registry("staged method", "maskrcnn_benchmark.debias.staged")
