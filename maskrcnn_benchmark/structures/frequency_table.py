"""FREQ as a table of logits that a model looks up, and may train."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskrcnn_benchmark.structures.statistics import DatasetStats

MOST_FULL_ENTRIES = 1 << 25  # Open Images has a third of this, and GQA's whole vocabulary 27 times as many


class WithFrequencyTable(nn.Module):
    """A module that may have a FREQ table. A small table is full: it has a row for every two classes.

    A large one has rows only for the classes that are related in training. All others share row 0, which is what they
    would each start from, and which is not trained.
    """

    frequency_bias: nn.Parameter | None  # [K, R]. With "bias" in its name, it has no weight decay
    frequency_rows: Tensor | None  # [C * C] the row of each subject and object class; None if the table is full

    def __init__(self, *for_other_bases: object):
        super().__init__(*for_other_bases)
        self.register_parameter("frequency_bias", None)
        self.register_buffer("frequency_rows", None)

    def count_table(self, stats: DatasetStats, is_trained: bool, columns: np.ndarray | None = None) -> None:
        """Start the table from these counts. With `columns`, it knows only those predicates."""
        self._columns = columns
        self.num_classes = stats.vocabulary.num_objects
        is_full = self.num_classes**2 * stats.vocabulary.num_predicates <= MOST_FULL_ENTRIES
        rows, logits = stats.frequency_table(columns)
        if self.frequency_bias is not None:
            rows, logits = rows.to(self.frequency_bias.device), logits.to(self.frequency_bias.device)
        self.frequency_bias = nn.Parameter(logits[rows.flatten()] if is_full else logits, is_trained)
        self.frequency_rows = None if is_full else rows.flatten().int()

    def recount(self, stats: DatasetStats) -> None:
        """Start the table again, from the counts of another training set."""
        if self.frequency_bias is not None:
            self.count_table(stats, self.frequency_bias.requires_grad, self._columns)

    def shape_table_like(self, weights: Mapping[str, Tensor], prefix: str) -> None:
        """Make room for the table in `weights`, whose rows depend on the data on which it was counted."""
        table = self.frequency_bias
        if table is None:
            return
        is_full = f"{prefix}frequency_rows" not in weights
        num_rows = self.num_classes**2 if is_full else len(weights.get(f"{prefix}frequency_bias", table))
        self.frequency_bias = nn.Parameter(table.new_empty(num_rows, table.shape[1]), table.requires_grad)
        self.frequency_rows = None if is_full else table.new_empty(self.num_classes**2, dtype=torch.int32)

    def look_up(self, subject_labels: Tensor, object_labels: Tensor) -> Tensor:
        """[..., R] for labels whose shapes broadcast to [...]."""
        assert self.frequency_bias is not None
        class_pairs = subject_labels * self.num_classes + object_labels
        if self.frequency_rows is None:
            return F.embedding(class_pairs, self.frequency_bias)
        return F.embedding(self.frequency_rows[class_pairs], self.frequency_bias, padding_idx=0)

    def expected_by_object_class(self, subjects: Tensor) -> Tensor:
        """[N, C, R] the logits with each class as the object, averaged over [N, C] probabilities of the subject."""
        assert self.frequency_bias is not None
        if self.frequency_rows is None:
            return (subjects @ self.frequency_bias.view(self.num_classes, -1)).unflatten(1, (self.num_classes, -1))
        classes = torch.arange(self.num_classes, device=subjects.device)
        return torch.stack([subjects @ self.look_up(classes, object_class) for object_class in classes], 1)
