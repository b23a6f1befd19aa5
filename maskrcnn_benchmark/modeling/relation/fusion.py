"""The priors that are added to a head's logits: FREQ, and a linear map of the label embeddings."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from maskrcnn_benchmark.modeling.layers.linear import PairLinear
from maskrcnn_benchmark.structures.frequency_table import WithFrequencyTable
from maskrcnn_benchmark.structures.objects import Objects, Pairs
from maskrcnn_benchmark.structures.statistics import DatasetStats


@dataclass(frozen=True)
class FusionSpec:
    smoothed: bool  # add sigmoid(F) + M in place of F
    has_frequency: bool
    trains_frequency: bool


@dataclass(frozen=True)
class Priors:
    """What is known of a pair's predicate from its two labels alone. A term that the model lacks is None."""

    frequency: Tensor | None  # [P, R] F, the log-probabilities of FREQ
    embedding: Tensor | None  # [P, R] M, the linear map of the two label embeddings
    total: Tensor  # [P, R] what is added to the head's logits


class PriorFusion(WithFrequencyTable):
    """`sum` fusion adds F. `smoothed` fusion adds sigmoid(F) + M (Kang and Yoo, 2023, Eq. 3)."""

    def __init__(self, spec: FusionSpec, stats: DatasetStats, embed_dim: int, label_embedding: nn.Embedding | None):
        """`label_embedding` is for a head that has none of its own."""
        super().__init__()
        self.num_predicates = stats.vocabulary.num_predicates
        if spec.has_frequency:
            self.count_table(stats, spec.trains_frequency)
        self.embedding_map = PairLinear(embed_dim, self.num_predicates) if spec.smoothed else None
        self.label_embedding = label_embedding if spec.smoothed else None

    def forward(self, objects: Objects, pairs: Pairs, labels: Tensor, embeddings: Tensor | None) -> Priors:
        """`labels` is [N], or [N, C] probabilities for the expected F. `embeddings` is [N, E]."""
        frequency = embedding = None
        total = objects.boxes.new_zeros(pairs.subjects.shape[0], self.num_predicates)  # `len` would not export
        if self.frequency_bias is not None:
            frequency = self._of_pairs(objects, pairs, labels)
            total = frequency if self.embedding_map is None else frequency.sigmoid()
        if self.embedding_map is not None:
            if self.label_embedding is not None:
                embeddings = self.label_embedding(labels)
            assert embeddings is not None, "a head that sets `embeds_labels` must return label embeddings"
            embedding = self.embedding_map.of_pairs(embeddings, embeddings, pairs).float()
            total = total + embedding
        return Priors(frequency, embedding, total)

    def related_share(self, objects: Objects) -> Tensor:
        """[N, L] FREQ's foreground probability for each object as subject, with each of its image as object."""
        other_labels = objects.segments.pad(objects.labels)[objects.segments.image]  # [N, L]
        logits = self.look_up(objects.labels[:, None], other_labels)
        return 1 - logits.softmax(2)[..., 0]

    def _of_pairs(self, objects: Objects, pairs: Pairs, labels: Tensor) -> Tensor:
        if labels.ndim == 1:
            return self.look_up(pairs.of_subject(labels), pairs.of_object(labels))
        segments = objects.segments
        given_subject = self.expected_by_object_class(labels)  # [N, C, R]
        expected = torch.einsum("bicr,bjc->bijr", segments.pad(given_subject), segments.pad(labels))  # [B, L, L, R]
        return segments.unpad(expected)[pairs.subjects, pairs.of_object(segments.slot)].float()
