"""What a head returns, and what a loss or a scorer reads."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from torch import Tensor


@dataclass(frozen=True)
class HeadOutput:
    """What a relation head returns for a batch."""

    logits: Tensor  # [P, R] before the priors are added
    pair_features: Tensor  # [P, D] what the classifier read
    object_logits: Tensor  # [N, C] the head's own, or the detector's
    labels: Tensor  # [N] the labels by which FREQ is looked up
    label_embeddings: Tensor | None = None  # [N, E]; required of a head that sets `embeds_labels`
    losses: Mapping[str, Tensor] = field(default_factory=dict)  # auxiliary, each a `global_mean`
    includes_priors: bool = False  # the head has fused them in a way of its own
    object_features: Tensor | None = None  # [N, D] if `object_logits` are a linear `object_classifier` of them


@dataclass(frozen=True)
class RelationOutput:
    """What a loss or a scorer reads. A term that the model does not have is None."""

    predicate_logits: Tensor  # [P, R] float32, after fusion
    pair_features: Tensor  # [P, D]
    visual: Tensor  # [P, R] V, the head's own logits
    frequency: Tensor | None  # [P, R] F, the FREQ log-probabilities
    embedding: Tensor | None  # [P, R] M, a linear map of the two label embeddings

    def rows(self, index: Tensor) -> "RelationOutput":
        """The output for the pairs in `index` alone."""
        return replace(self, **{name: term[index] for name, term in vars(self).items() if term is not None})


@dataclass(frozen=True)
class PairTargets:
    """The ground truth that a relation loss is given."""

    predicates: Tensor  # [P] 0 for background
    num_images: int  # in the batch of all processes together
