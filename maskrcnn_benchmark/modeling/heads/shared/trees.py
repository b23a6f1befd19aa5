"""VCTree's binary trees, grown for all images at once and laid out level by level."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from maskrcnn_benchmark.common.devices import to_device
from maskrcnn_benchmark.structures.objects import Segments

NONE = -1


@dataclass(frozen=True)
class Forest:
    """Level order: all roots, then all nodes one below a root, and so on. One tensor per level in each list."""

    rows: Tensor  # [N] the object at each position
    positions: Tensor  # [N] the position of each object
    level_sizes: list[int]
    parents: list[Tensor]  # [n] places in the level above; 0 for a root
    children: list[Tensor]  # [n, 2] places in the level below, left then right; that level's size for none

    @classmethod
    def of(cls, edge_logits: Tensor, segments: Segments) -> "Forest":
        """`edge_logits` is [B, L, L], from the row's object to the column's."""
        device = edge_logits.device
        parent, is_right, depth = grow_trees(edge_logits.detach().float().cpu().numpy(), np.array(segments.counts))
        rows = np.argsort(depth, kind="stable")
        positions, sizes = np.argsort(rows), np.bincount(depth)
        place = positions - (sizes.cumsum() - sizes)[depth]
        children = np.repeat(np.append(sizes, 0)[depth + 1, None], 2, axis=1)
        below_root = parent != NONE
        children[parent[below_root], is_right[below_root]] = place[below_root]

        def by_level(values: np.ndarray) -> list[Tensor]:
            return list(to_device(values[rows], device).split(sizes.tolist()))

        parents = by_level(np.where(below_root, place[parent], 0))
        return cls(to_device(rows, device), to_device(positions, device), sizes.tolist(), parents, by_level(children))

    def by_level(self, per_object: Tensor) -> tuple[Tensor, ...]:
        return per_object.index_select(0, self.rows).split(self.level_sizes)

    def by_object(self, levels: list[Tensor]) -> Tensor:
        return torch.cat(levels).index_select(0, self.positions)


def grow_trees(edge_logits: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each of the N objects: its parent's row in the binary tree or NONE, 1 if it is a right child, its depth.

    Prim's algorithm from the row with the highest mean score. A node's first child becomes its left child, and each
    later one the right child of the one before. Edges are compared by logit, since their sigmoids can underflow to
    a tie at 0; of true ties, the lowest column wins, and then the node that joined the tree first.
    """
    images, real = np.arange(len(counts)), np.arange(edge_logits.shape[1]) < counts[:, None]
    edge_logits = np.nan_to_num(edge_logits.astype(np.float64), neginf=-1e30)
    mean_score = np.where(real[:, None], np.exp(-np.logaddexp(0, -edge_logits)), 0).sum(2)
    root = np.where(real, mean_score, -1).argmax(1)
    parent, last_child = np.full(real.shape, NONE), np.full(real.shape, NONE)
    is_right, depth = np.zeros(real.shape, int), np.zeros(real.shape, int)
    outside = real.copy()
    outside[images, root] = False
    best_logit, best_source = edge_logits[images, root], np.repeat(root[:, None], real.shape[1], axis=1)
    for size in range(1, counts.max()):
        growing = np.flatnonzero(counts > size)
        node = np.where(outside[growing], best_logit[growing], -np.inf).argmax(1)
        source = best_source[growing, node]
        sibling = last_child[growing, source]
        above = np.where(sibling == NONE, source, sibling)
        parent[growing, node], is_right[growing, node] = above, sibling != NONE
        depth[growing, node], last_child[growing, source], outside[growing, node] = (
            depth[growing, above] + 1,
            node,
            False,
        )
        offered = edge_logits[growing, node]
        best_source[growing] = np.where(offered > best_logit[growing], node[:, None], best_source[growing])
        best_logit[growing] = np.maximum(offered, best_logit[growing])
    starts = (counts.cumsum() - counts)[:, None]
    return np.where(parent == NONE, NONE, parent + starts)[real], is_right[real], depth[real]
