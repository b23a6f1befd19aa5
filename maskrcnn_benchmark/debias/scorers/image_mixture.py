"""The mixture scorer, for an image's own number of relations."""

import torch
from torch import Tensor, nn

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.grouped import group_sum
from maskrcnn_benchmark.common.registry import Share
from maskrcnn_benchmark.debias.scorers.base import SCORERS, Scorer, foreground_shares
from maskrcnn_benchmark.structures.outputs import RelationOutput
from maskrcnn_benchmark.structures.statistics import DatasetStats

_TYPICAL_RELATIONS = 8  # in such an image it ranks as `mixture` does. Another number would only shift the best `a`
# How many examples the coarser estimate counts as.
_CLASS_SMOOTHING = 20
_PAIR_SMOOTHING = 10


class SmoothedFrequencies(nn.Module):
    """Each predicate's share between two classes. With few examples, it is what each class suggests."""

    rows: Tensor  # [C, C] of `counts`, by subject and object class
    counts: Tensor  # [K, R - 1]
    prior: Tensor  # [R - 1] shares over all classes
    of_subject: Tensor  # [C, R - 1] shares
    of_object: Tensor

    def __init__(self, stats: DatasetStats):
        super().__init__()
        if not len((stats.original or stats).frequency_codes):
            raise InputError("this model holds no counts of class pairs; set the scorer's COUNT_SHARE to 0")
        rows, counts = stats.class_pair_counts()
        self.register_buffer("rows", rows)
        self.register_buffer("counts", counts[:, 1:])
        self.register_buffer("prior", _shares(self.counts.sum(0) + 1))
        subjects, objects = rows.nonzero(as_tuple=True)  # of row 1, 2 and so on
        for name, classes in (("of_subject", subjects), ("of_object", objects)):
            totals = group_sum(self.counts[1:], classes, len(rows))
            self.register_buffer(name, _shares(totals + _CLASS_SMOOTHING * self.prior))

    def forward(self, subjects: Tensor, objects: Tensor) -> Tensor:
        """[P, R - 1] for [P] labels."""
        if_independent = _shares(self.of_subject[subjects] * self.of_object[objects] / self.prior)
        return _shares(self.counts[self.rows[subjects, objects]] + _PAIR_SMOOTHING * if_independent)


def _shares(counts: Tensor) -> Tensor:
    return counts / counts.sum(-1, keepdim=True)


@SCORERS.register("image_mixture", title="image mixture")
class ImageMixture(Scorer):
    """As `mixture`, with the worth for recall divided by the number of relations that the model expects.

    Args:
        a: 0 aims at recall, and 1 at mean recall.
        count_share: First, this share of a pair's log-probabilities is replaced by those that the training counts give
            for its two classes.

    Details:
        - The term (1 - a) of `mixture` is multiplied by 8 / (1 + m), where m is the number of relations that the model
          expects in the image.
        - R is a mean over images, so a correct guess adds less to R in a crowded image. mR has no such preference. A
          crowded image is thus the cheaper place to guess a rare predicate.
        - A network's estimates of the rare predicates are noisy, and counts err in other ways. `COUNT_SHARE` therefore
          mixes in a smoothed FREQ table.
    """

    exports_to_onnx = False

    mean_recall_worth: Tensor  # [R - 1]
    is_new: Tensor  # [R - 1] whether the model was not trained on the predicate

    def __init__(self, stats: DatasetStats, *, a: Share = 0.5, count_share: Share = 0.15):
        super().__init__()
        self.a = a
        self.count_share = count_share
        shares = foreground_shares(stats)
        self.register_buffer("mean_recall_worth", 1 / (len(shares) * shares))
        self.register_buffer("is_new", stats.new_predicates(), persistent=False)
        self.counted = SmoothedFrequencies(stats) if count_share else None

    def forward(self, output: RelationOutput) -> Tensor:
        pairs, confidence = output.pairs, output.objects.scores
        background, foreground = output.probabilities().tensor_split([1], dim=1)
        related = foreground.sum(1)  # [P]
        logits = output.predicate_logits[:, 1:]
        if self.counted is not None:
            counted = self.counted(pairs.of_subject(output.labels), pairs.of_object(output.labels))
            # Counts say nothing about a new predicate, so it keeps the share that the model gives it.
            predicted = logits.softmax(1)
            share_of_known = 1 - (predicted * self.is_new).sum(1, keepdim=True)  # [P, 1]
            counted = torch.where(self.is_new, predicted, counted * share_of_known).clamp(min=1e-30)
            logits = (1 - self.count_share) * logits + self.count_share * counted.log()

        is_relation = related * pairs.of_subject(confidence) * pairs.of_object(confidence)
        expected = group_sum(is_relation, pairs.segments.image, len(pairs.segments.counts))  # [B]
        recall_worth = _TYPICAL_RELATIONS / (1 + expected[pairs.segments.image, None])  # the hit itself is one more
        worth = (1 - self.a) * recall_worth + self.a * self.mean_recall_worth
        return torch.cat([background, related[:, None] * logits.softmax(1) * worth], 1)
