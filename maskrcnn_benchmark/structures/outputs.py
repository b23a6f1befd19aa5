"""What a head returns, and what a loss or a scorer reads."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from torch import Tensor

from maskrcnn_benchmark.structures.objects import Objects, Pairs

_ABSENT: Any = None  # a model fills these fields in. One that is made by hand, to try a loss on, may leave them out


@dataclass(frozen=True)
class HeadOutput:
    """What a relation head returns for a batch."""

    logits: Tensor  # [P, R] before the priors are added
    pair_features: Tensor  # [P, any] what the classifier read
    object_logits: Tensor  # [N, C] the head's own; `scene.objects.logits` if it does not relabel objects
    labels: Tensor  # [N] the labels by which FREQ is looked up
    label_embeddings: Tensor | None = None  # [N, E]; required of a head that sets `embeds_labels`
    losses: Mapping[str, Tensor] = field(default_factory=dict)  # auxiliary, each a `global_mean` and logged
    includes_priors: bool = False  # `logits` already include FREQ and any other prior
    object_features: Tensor | None = None  # [N, any] if `object_logits` are a linear `object_classifier` of them


@dataclass(frozen=True)
class RelationOutput:
    """What a loss or a scorer reads. A term that the model does not have is None."""

    predicate_logits: Tensor  # [P, R] float32, after fusion
    pair_features: Tensor  # [P, any] what the head's classifier read
    visual: Tensor  # [P, R] V, the head's own logits
    frequency: Tensor | None  # [P, R] F, the FREQ log-probabilities; None in a model without FREQ
    embedding: Tensor | None  # [P, R] M, a linear map of the two label embeddings; None under `sum` fusion
    objects: Objects = _ABSENT  # all N of the batch, with their boxes, and in training their true labels
    pairs: Pairs = _ABSENT  # the image and the two objects of each of the P rows
    labels: Tensor = _ABSENT  # [N] the model's own, by which FREQ is looked up
    object_logits: Tensor = _ABSENT  # [N, C] the head's own, or the detector's
    model_input: object = None  # what lets a model run on it again

    def probabilities(self, shift: Tensor | None = None) -> Tensor:
        """[P, R] as the model was trained to give them, after adding the [R] `shift` to the logits.

        That is a softmax, or for EGTR its own sigmoids.
        """
        return (self.predicate_logits if shift is None else self.predicate_logits + shift).softmax(1)

    def rows(self, index: Tensor) -> "RelationOutput":
        """The output for the pairs in the [K] `index` alone, in which the images must keep their order."""
        return replace(
            self,
            predicate_logits=self.predicate_logits[index],
            pair_features=self.pair_features[index],
            visual=self.visual[index],
            frequency=None if self.frequency is None else self.frequency[index],
            embedding=None if self.embedding is None else self.embedding[index],
            pairs=_ABSENT if self.pairs is _ABSENT else self.pairs.rows(index),
        )


@dataclass(frozen=True)
class PairTargets:
    """The ground truth that a relation loss is given, and where training stands."""

    predicates: Tensor  # [P] 0 for background
    num_images: int  # in the batch of all processes together
    step: int = 1  # counted from 1, as in the log
    draws: Tensor = _ABSENT  # [P] uniform numbers from the seed, the step and the image, on any number of GPUs
