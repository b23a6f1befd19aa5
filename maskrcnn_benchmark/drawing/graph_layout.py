"""Where the nodes of a drawn graph go.

Stress majorisation moves them until their distances on the page are close to their distances in the graph.
networkx's force layouts crowd or tangle a graph of many parts, and its Kamada-Kawai layout needs SciPy.
"""

import itertools
import math

import numpy as np

_STARTS = 6  # random layouts that are improved side by side, since one may end tangled
_STEPS = 120
_ROW_LENGTH = 4  # nodes
_ROW_HEIGHT = 0.08


def graph_layout(num_nodes: int, edges: list[tuple[int, int]]) -> np.ndarray:
    """[nodes, 2] positions in the unit square, always the same ones. Nodes without an edge stand in rows below."""
    is_edge = np.zeros((num_nodes, num_nodes), bool)
    for first, second in edges:
        is_edge[first, second] = is_edge[second, first] = True
    is_joined = is_edge.sum(1) > 0  # [nodes]
    num_alone = num_nodes - int(is_joined.sum())
    num_rows = math.ceil(num_alone / _ROW_LENGTH)
    height = min(_ROW_HEIGHT * num_rows, 0.5 if edges else 1)  # of those rows together
    top = height if edges else (1 + height) / 2

    positions = np.zeros((num_nodes, 2))
    rows, columns = np.divmod(np.arange(num_alone), _ROW_LENGTH)
    positions[~is_joined, 0] = np.linspace(0.05, 0.95, _ROW_LENGTH)[columns]
    positions[~is_joined, 1] = top - height * (rows + 1) / max(num_rows, 1)
    if edges:
        joined = _in_unit_square(_least_stressed_layout(_target_distances(is_edge[is_joined][:, is_joined])))
        positions[is_joined] = joined * [1, 1 - height] + [0, height]
    return positions


def _target_distances(is_edge: np.ndarray) -> np.ndarray:
    """[nodes, nodes] how far apart each two nodes should be, in edges."""
    distances = np.where(is_edge, 1, np.inf)
    np.fill_diagonal(distances, 0)
    for via in range(len(distances)):  # Floyd-Warshall. Importing networkx would take longer than the whole layout
        distances = np.minimum(distances, distances[:, via, None] + distances[via])

    # Parts that are not connected stay near each other.
    is_unconnected = np.isinf(distances)
    distances[is_unconnected] = 0.6 * distances[~is_unconnected].max() + 1.5

    # Two predicates between the same two objects must not lie on one line.
    neighbours = [set(np.flatnonzero(row)) for row in is_edge]
    for first, second in itertools.permutations(range(len(is_edge)), 2):
        if len(neighbours[first]) == 2 and neighbours[first] == neighbours[second]:
            distances[first, second] = 1
    return distances


def _least_stressed_layout(targets: np.ndarray) -> np.ndarray:
    """[nodes, 2] positions whose distances come nearest to the [nodes, nodes] `targets`."""
    weights = targets.clip(min=1) ** -2.0  # near nodes matter most
    np.fill_diagonal(weights, 0)
    total_weights = weights.sum(1, keepdims=True).clip(min=1e-9)

    layouts = np.random.default_rng(0).normal(size=(_STARTS, len(targets), 2))
    for _ in range(_STEPS):
        offsets = layouts[:, :, None] - layouts[:, None]  # [starts, nodes, nodes, 2]
        distances = np.linalg.norm(offsets, axis=3).clip(min=1e-6)
        # Every other node proposes the position at the right distance from it, and a node moves to their mean.
        proposals = layouts[:, None] + offsets * (targets / distances)[..., None]
        layouts = (weights[..., None] * proposals).sum(2) / total_weights
    stress = (weights * (distances - targets) ** 2).sum((1, 2))  # [starts]
    return layouts[stress.argmin()]


def _in_unit_square(positions: np.ndarray) -> np.ndarray:
    """Turn [nodes, 2] positions so that their longer way lies across, then scale them to fit."""
    positions = positions - positions.mean(0)
    _, principal_axes = np.linalg.eigh(positions.T @ positions)  # the shorter first
    positions = positions @ principal_axes[:, ::-1]
    middle = (positions.max(0) + positions.min(0)) / 2
    extent = np.ptp(positions, axis=0).clip(min=2)  # a small graph is not stretched
    return 0.5 + (positions - middle) / extent
