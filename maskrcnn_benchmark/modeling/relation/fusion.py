"""The priors that are added to a head's logits: FREQ, and a linear map of the label embeddings."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskrcnn_benchmark.modeling.layers.linear import PairLinear
from maskrcnn_benchmark.structures.graph import Objects, Pairs
from maskrcnn_benchmark.structures.statistics import DatasetStats


@dataclass(frozen=True)
class Priors:
    frequency: Tensor | None  # [P, R] F
    embedding: Tensor | None  # [P, R] M
    total: Tensor  # [P, R] what is added to the head's logits


class PriorFusion(nn.Module):
    """`sum` adds F. `smoothed` adds sigmoid(F) + M (Kang and Yoo, 2023, Eq. 3)."""

    def __init__(
        self,
        stats: DatasetStats,
        smoothed: bool,
        use_frequency: bool,
        embed_dim: int,
        label_embedding: nn.Embedding | None,
        frequency_in_training: bool,
    ):
        """`label_embedding` is for a head that has none of its own."""
        super().__init__()
        self.frequency_in_training = frequency_in_training
        self.num_classes, self.num_predicates = stats.vocabulary.num_objects, stats.vocabulary.num_predicates
        # [C * C, R]. As a bias, it has no weight decay.
        self.frequency_bias = nn.Parameter(stats.frequency_logits().flatten(0, 1)) if use_frequency else None
        self.embedding_map = PairLinear(embed_dim, self.num_predicates) if smoothed else None
        self.label_embedding = label_embedding if smoothed else None

    def forward(self, objects: Objects, pairs: Pairs, labels: Tensor, embeddings: Tensor | None) -> Priors:
        """`labels` is [N], or [N, C] probabilities for the expected F."""
        frequency = embedding = None
        total = objects.boxes.new_zeros(len(pairs), self.num_predicates)
        if self.frequency_bias is not None:
            frequency = self._look_up(self.frequency_bias, objects, pairs, labels)
            if self.frequency_in_training or not self.training:
                total = frequency if self.embedding_map is None else frequency.sigmoid()
        if self.embedding_map is not None:
            if self.label_embedding is not None:
                embeddings = self.label_embedding(labels)
            assert embeddings is not None, "a head that sets `embeds_labels` must return label embeddings"
            embedding = self.embedding_map.of_pairs(embeddings, embeddings, pairs).float()
            total = total + embedding
        return Priors(frequency, embedding, total)

    @torch.no_grad()
    def recount(self, stats: DatasetStats) -> None:
        """Start the FREQ table again, from the counts of another training set."""
        if self.frequency_bias is not None:
            self.frequency_bias.copy_(stats.frequency_logits().flatten(0, 1))

    def related_share(self, objects: Objects) -> Tensor:
        """[N, L] FREQ's foreground probability for each object as subject, with each of its image as object."""
        assert self.frequency_bias is not None
        others = objects.segments.pad(objects.labels)[objects.segments.image]
        return (
            1 - F.embedding(objects.labels[:, None] * self.num_classes + others, self.frequency_bias).softmax(2)[..., 0]
        )

    def _look_up(self, table: Tensor, objects: Objects, pairs: Pairs, labels: Tensor) -> Tensor:
        if labels.ndim == 1:
            return F.embedding(pairs.of_subject(labels) * self.num_classes + pairs.of_object(labels), table)
        segments = objects.segments
        given_subject = (labels @ table.view(self.num_classes, -1)).unflatten(1, (self.num_classes, -1))  # [N, C, R]
        expected = torch.einsum("bicr,bjc->bijr", segments.pad(given_subject), segments.pad(labels))
        return segments.unpad(expected)[pairs.subjects, pairs.of_object(segments.slot)].float()
