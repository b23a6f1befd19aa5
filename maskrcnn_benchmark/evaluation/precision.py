"""Hits and misses collected over images, and their precision curves."""

from array import array

import numpy as np


class RankedHits:
    """The scored detections or triplets of a whole split, each a hit or a miss.

    They are kept in packed arrays, at 17 bytes each, since there may be millions.
    """

    def __init__(self) -> None:
        self._images = array("i")
        self._classes = array("i")
        self._scores = array("d")
        self._hits = array("B")

    def add(self, image: int, classes: np.ndarray, scores: np.ndarray, hits: np.ndarray) -> None:
        """Add the [K] detections or triplets of one image. `image` is its row in the split, which decides ties."""
        _extend(self._images, np.full(len(hits), image))
        _extend(self._classes, classes)
        _extend(self._scores, scores)
        _extend(self._hits, hits)

    def curves(self, num_classes: int) -> list[np.ndarray]:
        """The precision curve of each class.

        For each hit, from best to worst, it holds the best precision at that rank or a later one.
        """
        classes = np.array(self._classes)
        order = np.lexsort((np.array(self._images), -np.array(self._scores), classes))
        hits = np.array(self._hits)[order]
        class_starts = np.searchsorted(classes[order], np.arange(1, num_classes))
        curves = []
        for class_hits in np.split(hits, class_starts):
            ranks = np.flatnonzero(class_hits) + 1
            precision = np.arange(1, len(ranks) + 1) / ranks
            curves.append(np.maximum.accumulate(precision[::-1])[::-1])
        return curves


def _extend(packed: array, values: np.ndarray) -> None:
    packed.frombytes(values.astype(packed.typecode).tobytes())
