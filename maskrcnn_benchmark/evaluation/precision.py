"""Hits and misses collected over images, and their precision curves."""

from array import array

import numpy as np


class RankedHits:
    """Seventeen bytes for each prediction."""

    def __init__(self) -> None:
        self._columns: tuple[array, ...] = array("i"), array("i"), array("d"), array("B")

    def add(self, image: int, classes: np.ndarray, scores: np.ndarray, hits: np.ndarray) -> None:
        """`image` is its place in the split, which decides ties."""
        for column, values in zip(self._columns, (np.full(len(hits), image), classes, scores, hits), strict=True):
            column.frombytes(values.astype(column.typecode).tobytes())

    def curves(self, num_classes: int) -> list[np.ndarray]:
        """For each class, and each of its hits from best to worst, the best precision at that rank or a later one."""
        images, classes, scores, hits = (np.array(column) for column in self._columns)
        order = np.lexsort((images, -scores, classes))
        curves = []
        for own in np.split(hits[order], np.searchsorted(classes[order], np.arange(1, num_classes))):
            ranks = np.flatnonzero(own) + 1
            precision = np.arange(1, len(ranks) + 1) / ranks
            curves.append(np.maximum.accumulate(precision[::-1])[::-1])
        return curves
