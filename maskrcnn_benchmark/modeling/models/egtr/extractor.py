"""EGTR's relation extractor and its frequency bias.

N is the number of object queries. They are paired with each other and with themselves. A query has S sources: its
query or key in each decoder layer, and the decoder's output. Classes and predicates count from 0 here.
"""

import torch
from torch import Tensor, nn

from maskrcnn_benchmark.modeling.layers.recomputation import recomputed_if
from maskrcnn_benchmark.structures.statistics import DatasetStats
from maskrcnn_benchmark.structures.vocabulary import Vocabulary

_PAIRS_AT_ONCE = 4000  # of an image. Only their activations are ever in memory
_EPSILON = 1e-12


class PairNetwork(nn.Module):
    """Three layers on the gated sum of a pair's sources.

    The first is linear, so it is applied to each source before the sum, and the [N, N, S, 2D] sources are never built.
    """

    def __init__(self, width: int, outputs: int):
        super().__init__()
        self.first = nn.Linear(2 * width, width)
        self.rest = nn.Sequential(
            nn.ReLU(inplace=True), nn.Linear(width, width), nn.ReLU(inplace=True), nn.Linear(width, outputs)
        )

    def forward(self, subjects: Tensor, objects: Tensor, gates: Tensor) -> Tensor:
        """From two [B, N, S, D] parts and their [B, N, N, S] gates to [B, N, N, outputs]."""
        subjects, objects = _halves(self.first, subjects, objects)
        step = max(1, _PAIRS_AT_ONCE // objects.shape[1])
        chunks = list(zip(subjects.split(step, 1), gates.split(step, 1), strict=True))
        return torch.cat([recomputed_if(len(chunks) > 1, self._of_subjects, *chunk, objects) for chunk in chunks], 1)

    def _of_subjects(self, subjects: Tensor, gates: Tensor, objects: Tensor) -> Tensor:
        summed = torch.einsum("bijs,bisd->bijd", gates, subjects) + torch.einsum("bijs,bjsd->bijd", gates, objects)
        return self.rest(summed + self.first.bias.to(summed.dtype))


class RelationExtractor(nn.Module):
    frequency: Tensor  # [C - 1, C - 1, R - 1] by subject and object class; 0 until training counts it

    def __init__(self, width: int, num_sources: int, names: Vocabulary):
        super().__init__()
        self.register_buffer("frequency", DatasetStats.unknown(names).relation_counts())
        self.subject_maps = nn.ModuleList(nn.Linear(width, width) for _ in range(num_sources))
        self.object_maps = nn.ModuleList(nn.Linear(width, width) for _ in range(num_sources))
        self.gate = nn.Linear(2 * width, 1)
        self.relations = PairNetwork(width, len(names.predicates))
        self.connectivity = PairNetwork(width, 1)
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.normal_(layer.weight, std=0.02)
                nn.init.zeros_(layer.bias)

    def forward(self, as_subject: Tensor, as_object: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
        """[B, N, N, R - 1] logits of the predicates, and [B, N, N] of being related at all.

        It takes two [B, N, S, D] sources, and the [B, N] classes that the detector predicts.
        """
        parts = self.parts_and_gates(as_subject, as_object)
        logits = self.relations(*parts).float() + self.frequency[classes[:, :, None], classes[:, None]]
        return logits, self.connectivity(*parts).float().squeeze(3)

    def parts_and_gates(self, as_subject: Tensor, as_object: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each source's two [B, N, S, D] parts, and its [B, N, N, S] gate for each subject and object."""
        subjects, objects = _mapped(self.subject_maps, as_subject), _mapped(self.object_maps, as_object)
        of_subject, of_object = (half.squeeze(3) for half in _halves(self.gate, subjects, objects))
        return subjects, objects, (of_subject[:, :, None] + of_object[:, None] + self.gate.bias).sigmoid()


def _mapped(maps: nn.ModuleList, sources: Tensor) -> Tensor:
    return torch.stack([linear(source) for linear, source in zip(maps, sources.unbind(2), strict=True)], 2)


def _halves(linear: nn.Linear, subjects: Tensor, objects: Tensor) -> tuple[Tensor, Tensor]:
    """What each half adds to a linear map of [subject; object]."""
    for_subjects, for_objects = linear.weight.chunk(2, 1)
    return subjects @ for_subjects.T, objects @ for_objects.T


def frequency_bias(counts: Tensor, as_log_softmax: bool) -> Tensor:
    """From the [C - 1, C - 1, R - 1] counts of triplets to what is added to their logits.

    As in the authors' code it is the log of the count, not of a share. Two classes that were never related get 0. For
    any others, a predicate that they never had gets about -28, which rules it out.
    """
    counts = counts + _EPSILON / (counts.sum(2, keepdim=True) + _EPSILON)
    return counts.log_softmax(2) if as_log_softmax else counts.log()
