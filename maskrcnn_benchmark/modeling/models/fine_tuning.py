"""Starting from weights that were trained on other classes or predicates. Rows are matched by name.

A name may be spelt otherwise now, as `Traffic_Light`. A new name starts at random or from its label embedding. A tensor
that depends on the names in another way than by a row for each, such as KERN's classifier, starts anew as a whole.
"""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from maskrcnn_benchmark.common.errors import first_few
from maskrcnn_benchmark.structures.vocabulary import Vocabulary, absent_names, labels_of

if TYPE_CHECKING:
    from maskrcnn_benchmark.modeling.models.base import Model

logger = logging.getLogger(__name__)

_BOX_REGRESSOR = "box_head.regressor."  # it has four rows for each class

Outline = Callable[[Vocabulary], Mapping[str, Tensor]]  # the model's tensors for any names. Only their shapes count


def carry_over(old: Mapping[str, Tensor], old_names: Vocabulary, model: "Model", outline: Outline) -> None:
    """Give a new model all that the `old` tensors have for it."""
    _log_changes(old_names, model.vocabulary)
    model.load_weights(_carried_over(old, model.weights(), _named_axes(outline, old_names, model.vocabulary)))


@dataclass(frozen=True)
class _NamedAxis:
    """An axis of a tensor whose length depends on a list of names that has changed."""

    dimension: int
    old_rows: np.ndarray | None  # for each new row the old one, or -1; None if the axis is not simply a row a name


def _named_axes(outline: Outline, old_names: Vocabulary, names: Vocabulary) -> dict[str, list[_NamedAxis]]:
    """Each tensor's named axes. They are found by building the model with one name more, so no head lists its own."""
    shapes = {name: tensor.shape for name, tensor in outline(names).items()}
    lists = [
        (names.objects, old_names.objects, Vocabulary((*names.objects, ""), names.predicates)),
        (names.predicates, old_names.predicates, Vocabulary(names.objects, (*names.predicates, ""))),
    ]
    axes: dict[str, list[_NamedAxis]] = {name: [] for name in shapes}
    for new_list, old_list, one_more in lists:
        if new_list == old_list:
            continue
        old_labels = labels_of(new_list, old_list)
        for name, tensor in outline(one_more).items():
            for dimension, (length, longer) in enumerate(zip(shapes[name], tensor.shape, strict=True)):
                if longer != length:
                    axes[name].append(_NamedAxis(dimension, _old_rows(name, length, longer - length, old_labels)))
    return axes


def _old_rows(tensor_name: str, length: int, rows_per_name: int, old_labels: np.ndarray) -> np.ndarray | None:
    """[length] the old row of each new one, or -1. `old_labels` has each name's old label, or 0."""
    if rows_per_name != (4 if _BOX_REGRESSOR in tensor_name else 1):
        return None
    leading = length // rows_per_name - len(old_labels)  # none, the background, or a sequence's start and that
    if leading not in (0, 1, 2):
        return None
    blocks = np.append(np.arange(leading), np.where(old_labels > 0, old_labels - 1 + leading, -1))
    rows = blocks[:, None] * rows_per_name + np.arange(rows_per_name)
    return np.where(blocks[:, None] >= 0, rows, -1).ravel()


def _carried_over(
    old: Mapping[str, Tensor], fresh: Mapping[str, Tensor], axes: Mapping[str, list[_NamedAxis]]
) -> dict[str, Tensor]:
    """The `fresh` tensors, with all that the `old` ones have for them. The log says what that leaves."""
    weights, anew, in_part = {}, [], []
    for name, tensor in fresh.items():
        if name not in old or any(axis.old_rows is None for axis in axes[name]):
            weights[name] = tensor
            anew.append(name)
            continue
        moved = old[name]
        is_known = torch.ones((), dtype=torch.bool)
        for axis in axes[name]:
            rows = torch.from_numpy(np.asarray(axis.old_rows))
            moved = moved.index_select(axis.dimension, rows.clamp(min=0))
            shape = [-1 if dimension == axis.dimension else 1 for dimension in range(tensor.ndim)]
            is_known = is_known & (rows >= 0).view(shape)
        weights[name] = torch.where(is_known, moved, tensor) if axes[name] else moved
        if not is_known.all():
            in_part.append(name)
    if in_part:
        logger.info(f"Rows are matched by name, and those of new names start anew, in: {', '.join(in_part)}")
    if anew:
        logger.info(f"These tensors start anew: {', '.join(anew)}")
    return weights


def _log_changes(old: Vocabulary, new: Vocabulary) -> None:
    lists = [("classes", old.objects, new.objects), ("predicates", old.predicates, new.predicates)]
    for kind, old_list, new_list in lists:
        added, dropped = absent_names(new_list, old_list), absent_names(old_list, new_list)
        if added:
            logger.info(
                f"{len(added):,} of the {len(new_list):,} {kind} are new to these weights: {first_few(added, 8)}"
            )
        if dropped:
            logger.info(
                f"{len(dropped):,} of their {kind} are left out, as the data lacks them: {first_few(dropped, 8)}"
            )
