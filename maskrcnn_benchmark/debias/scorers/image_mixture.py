"""The mixture scorer, for an image's own number of relations.

Recall is a mean over images, so a hit is worth more to it in an image that has few relations. Mean recall has no such
preference. A crowded image is thus the cheaper place to guess a rare predicate.
"""

from torch import Tensor

from maskrcnn_benchmark.common.grouped import group_sum
from maskrcnn_benchmark.common.registry import Share
from maskrcnn_benchmark.debias.scorers.base import SCORERS, Scorer, foreground_shares
from maskrcnn_benchmark.structures.outputs import RelationOutput
from maskrcnn_benchmark.structures.statistics import DatasetStats

_TYPICAL_RELATIONS = 8  # in such an image it ranks as `mixture` does. Another number would only shift the best `a`


@SCORERS.register("image_mixture", title="image mixture")
class ImageMixture(Scorer):
    """As `mixture`, with the worth for recall divided by the number of relations that the model expects."""

    exports_to_onnx = False

    mean_recall_worth: Tensor  # [R - 1]

    def __init__(self, stats: DatasetStats, *, a: Share = 0.5):
        super().__init__()
        self.a = a
        shares = foreground_shares(stats)
        self.register_buffer("mean_recall_worth", 1 / (len(shares) * shares))

    def forward(self, output: RelationOutput) -> Tensor:
        pairs, confidence = output.pairs, output.objects.scores
        scores = output.predicate_logits.softmax(1)
        is_related = (1 - scores[:, 0]) * pairs.of_subject(confidence) * pairs.of_object(confidence)
        expected = group_sum(is_related, pairs.segments.image, len(pairs.segments.counts))  # [B]
        recall_worth = _TYPICAL_RELATIONS / (1 + expected[pairs.segments.image, None])  # the hit itself is one more
        scores[:, 1:] *= (1 - self.a) * recall_worth + self.a * self.mean_recall_worth
        return scores
