"""VCTree's binary trees, grown for all images at once and laid out level by level."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from maskrcnn_benchmark.common.devices import to_device
from maskrcnn_benchmark.modeling.heads.shared.highway_lstm import Levels, spans_of
from maskrcnn_benchmark.structures.objects import Segments

NONE = -1


@dataclass(frozen=True)
class Forest:
    """One tree for each image, in level order: all roots, then all nodes one below a root, and so on."""

    rows: Tensor  # [N] the object at each position
    positions: Tensor  # [N] the position of each object
    downward: Levels  # from the roots, and a node reads its parent
    upward: Levels  # from the deepest level, and a node reads its left and its right child

    @classmethod
    def of(cls, edge_logits: Tensor, segments: Segments) -> "Forest":
        """Grow the trees from [B, L, L] logits, each of the edge from the row's object to the column's."""
        device = edge_logits.device
        parent, is_right, depth = grow_trees(edge_logits.detach().float().cpu().numpy(), np.array(segments.counts))
        rows = np.argsort(depth, kind="stable")
        positions = np.argsort(rows)
        no_node = len(rows)

        has_parent = parent != NONE
        parents = np.where(has_parent, positions[parent], no_node)[:, None]  # [N, 1]
        children = np.full((len(rows), 2), no_node)
        children[parent[has_parent], is_right[has_parent]] = positions[has_parent]

        spans = spans_of(np.bincount(depth).tolist())
        return cls(
            rows=to_device(rows, device),
            positions=to_device(positions, device),
            downward=Levels(spans, to_device(parents[rows], device)),
            upward=Levels(spans[::-1], to_device(children[rows], device)),
        )


def grow_trees(edge_logits: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Grow a binary tree over the objects of each image, from [B, L, L] logits and [B] numbers of objects.

    Returns three [N] arrays: each object's parent's row or NONE, 1 if it is a right child, and its depth.

    This is Prim's algorithm from the row with the highest mean score. A node's first child becomes its left child, and
    each later one the right child of the one before. Edges are compared by logit, since their sigmoids can underflow
    to a tie at 0; of true ties, the lowest column wins, and then the node that joined the tree first.
    """
    images = np.arange(len(counts))
    length = edge_logits.shape[1]
    is_real = np.arange(length) < counts[:, None]  # [B, L]
    edge_logits = np.nan_to_num(edge_logits.astype(np.float64), neginf=-1e30)
    scores = np.exp(-np.logaddexp(0, -edge_logits))  # the sigmoid, without overflow
    row_totals = np.where(is_real[:, None], scores, 0).sum(2)
    root = np.where(is_real, row_totals, -1).argmax(1)  # [B]

    # All of these are [B, L].
    parent = np.full(is_real.shape, NONE)
    last_child = np.full(is_real.shape, NONE)
    is_right = np.zeros(is_real.shape, int)
    depth = np.zeros(is_real.shape, int)
    is_outside = is_real.copy()
    is_outside[images, root] = False
    best_logit = edge_logits[images, root]  # of the best edge from the tree to each node
    best_source = np.repeat(root[:, None], length, axis=1)  # where that edge starts

    for size in range(1, counts.max()):
        growing = np.flatnonzero(counts > size)  # the images that have a node left
        node = np.where(is_outside[growing], best_logit[growing], -np.inf).argmax(1)
        source = best_source[growing, node]

        # Hang the node below its source, or below the source's latest child if it has one.
        sibling = last_child[growing, source]
        above = np.where(sibling == NONE, source, sibling)
        parent[growing, node] = above
        is_right[growing, node] = sibling != NONE
        depth[growing, node] = depth[growing, above] + 1
        last_child[growing, source] = node
        is_outside[growing, node] = False

        offered = edge_logits[growing, node]
        best_source[growing] = np.where(offered > best_logit[growing], node[:, None], best_source[growing])
        best_logit[growing] = np.maximum(offered, best_logit[growing])

    first_rows = (counts.cumsum() - counts)[:, None]
    parent_rows = np.where(parent == NONE, NONE, parent + first_rows)
    return parent_rows[is_real], is_right[is_real], depth[is_real]
