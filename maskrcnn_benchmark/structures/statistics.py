"""What a model may know about its training annotations."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.limits import MAX_FREQUENCY_ENTRIES
from maskrcnn_benchmark.structures.vocabulary import Vocabulary, labels_of


@dataclass(frozen=True)
class DatasetStats:
    """The counts of a training set.

    They are sparse, because a dense table for GQA would have almost a billion entries. Each sparse table has its
    own number K of distinct codes.
    """

    vocabulary: Vocabulary  # the names of the classes and predicates that are counted
    predicate_counts: Tensor  # [R] relations of each predicate; entry 0 counts the unannotated pairs
    seen_triplets: Tensor  # [K] sorted `Vocabulary.triplet_codes` of all training relations
    frequency_codes: Tensor  # [K] the triplets that FREQ counts; predicate 0 stands for a candidate pair
    frequency_counts: Tensor  # [K] how often each occurs
    together_codes: Tensor  # [K] a x C + b, for the classes a and b of two boxes in one image
    together_counts: Tensor  # [K] in how many images. With b = 0, the images that have class a at all
    original: "DatasetStats | None" = None  # the training set's own, if these are its counts for other names
    triplet_counts: np.ndarray | None = None  # [K] of the `seen_triplets`. Training counts them; no checkpoint has them

    @classmethod
    def unknown(cls, vocabulary: Vocabulary) -> "DatasetStats":
        """Empty statistics, for a checkpoint that came without its training annotations."""
        nothing = torch.zeros(0, dtype=torch.int64)
        return cls(
            vocabulary=vocabulary,
            predicate_counts=torch.zeros(vocabulary.num_predicates, dtype=torch.int64),
            seen_triplets=nothing,
            frequency_codes=nothing,
            frequency_counts=nothing,
            together_codes=nothing,
            together_counts=nothing,
        )

    @property
    def is_known(self) -> bool:
        """Whether the training set was counted, even if it had none of these names together."""
        return len((self.original or self).seen_triplets) > 0

    def new_predicates(self) -> Tensor:
        """[R - 1] whether the training set did not even list the predicate. Its count of 0 then says nothing."""
        listed = (self.original or self).vocabulary.predicates
        return torch.from_numpy(labels_of(self.vocabulary.predicates, listed) == 0)

    def tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    def in_vocabulary(self, target: Vocabulary) -> "DatasetStats":
        """The same counts by name. A name that `target` lacks is left out, and a new one was never seen."""
        if target == self.vocabulary:
            return self
        source = self.vocabulary.spelt_as(target)
        known = torch.from_numpy(labels_of(target.predicates, source.predicates))
        predicate_counts = torch.cat([self.predicate_counts[:1], self.predicate_counts[known] * (known > 0)])
        seen, _ = _sorted_known(source.recoded(self.seen_triplets.numpy(), target), self.seen_triplets)
        frequency = _sorted_known(source.recoded(self.frequency_codes.numpy(), target), self.frequency_counts)
        # Two classes that occur together are coded as a triplet with predicate 0, less its last factor.
        as_triplets = source.recoded(self.together_codes.numpy() * source.num_predicates, target)
        together = _sorted_known(as_triplets // target.num_predicates, self.together_counts)
        return DatasetStats(target, predicate_counts, seen, *frequency, *together, original=self.original or self)

    def co_occurrence(self) -> Tensor:
        """[C, C] the share of the images with class a that have another box of class b."""
        counts = torch.zeros(self.vocabulary.num_objects, self.vocabulary.num_objects)
        counts.view(-1)[self.together_codes.to(counts.device)] = self.together_counts.to(counts)
        images_with_class = counts[:, :1].clamp(min=1)  # [C, 1]
        return F.pad(counts[:, 1:] / images_with_class, (1, 0))

    def class_pair_counts(self) -> tuple[Tensor, Tensor]:
        """FREQ's counts without their repetition: a [C, C] row for each subject and object label, and [K, R] counts.

        Classes that are never related share row 0, which counts one unrelated pair. Background counts start at 1.
        """
        classes, predicates = self._checked_sizes()
        class_pairs, columns = np.divmod(self.frequency_codes.numpy(), predicates)
        related = np.unique(class_pairs[columns > 0])
        rows = np.zeros(classes * classes, np.int64)
        rows[related] = np.arange(1, len(related) + 1)
        counts = np.zeros((len(related) + 1, predicates), np.float32)
        counts[rows[class_pairs], columns] = self.frequency_counts.numpy()
        counts[0] = 0
        counts[:, 0] += 1
        return torch.as_tensor(rows).view(classes, classes), torch.as_tensor(counts)

    def frequency_table(self, columns: np.ndarray | None = None) -> tuple[Tensor, Tensor]:
        """FREQ (Zellers et al., 2018): ln(share of each predicate + 0.001), as [C, C] rows and [K, R] logits.

        With `columns`, the shares are among those predicates alone.
        """
        rows, counts = self.class_pair_counts()
        if columns is not None:
            counts = counts[:, columns]
        return rows, (counts / counts.sum(1, keepdim=True) + 1e-3).log()

    def frequency_matrix(self) -> Tensor:
        """[C, C, R] counts by subject label, object label and predicate. Background counts start at 1."""
        classes, predicates = self._checked_sizes()
        counts = torch.zeros(classes, classes, predicates)
        counts.view(-1)[self.frequency_codes.to(counts.device)] = self.frequency_counts.to(counts)
        counts[..., 0] += 1
        return counts

    def relation_counts(self) -> Tensor:
        """[C - 1, C - 1, R - 1] counts of all relations, without the backgrounds. Only in training.

        FREQ's counts may be lower, since they may need the boxes to overlap.
        """
        classes, predicates = self._checked_sizes()
        counts = torch.zeros(classes, classes, predicates)
        if len(self.seen_triplets):
            assert self.triplet_counts is not None
            counts.view(-1)[self.seen_triplets] = torch.from_numpy(self.triplet_counts).float()
        return counts[1:, 1:, 1:].contiguous()

    def frequency_logits(self) -> Tensor:
        """[C, C, R] the `frequency_table` in full. For a large vocabulary, use that instead."""
        rows, logits = self.frequency_table()
        return logits[rows]

    def _checked_sizes(self) -> tuple[int, int]:
        """C and R."""
        classes = self.vocabulary.num_objects
        predicates = self.vocabulary.num_predicates
        if classes * classes * predicates > MAX_FREQUENCY_ENTRIES:
            raise InputError(
                f"{classes - 1:,} object classes and {predicates - 1:,} predicates need a FREQ table of "
                f"{classes * classes * predicates:,} entries; the limit is {MAX_FREQUENCY_ENTRIES:,}"
            )
        return classes, predicates


def _sorted_known(codes: np.ndarray, counts: Tensor) -> tuple[Tensor, Tensor]:
    """The codes that are not negative, in order, and their counts."""
    order = np.argsort(codes)
    order = order[codes[order] >= 0]
    return torch.from_numpy(codes[order]), counts[order]
