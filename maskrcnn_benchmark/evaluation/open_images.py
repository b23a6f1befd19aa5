"""The Open Images relation metrics, as PySGG computes them."""

import numpy as np

from maskrcnn_benchmark.evaluation.matching import MATCH_IOU, Matcher, Triplets
from maskrcnn_benchmark.evaluation.precision import RankedHits
from maskrcnn_benchmark.runs.result import Metrics
from maskrcnn_benchmark.structures import boxes as box_ops


class OpenImagesEvaluator:
    """Collects the triplets of each image, then gives the average precisions and the weighted score.

    In relation detection (rel) the subject's and the object's box must both match. In phrase detection (phr) the box
    that encloses the two must.
    """

    def __init__(self, num_predicates: int):
        self._num_predicates = num_predicates
        self._true_counts = np.zeros(num_predicates, dtype=int)
        self._relation_hits = RankedHits()
        self._phrase_hits = RankedHits()

    def add(self, image: int, matcher: Matcher, triplets: Triplets, scores: np.ndarray) -> None:
        """Count the `open_images_triplets` of one image, which must have a relation."""
        record, boxes, overlap, same_label = matcher.record, matcher.boxes, matcher.overlap, matcher.same_label
        true_subjects, true_objects, true_predicates = record.relations.T
        self._true_counts += np.bincount(true_predicates, minlength=self._num_predicates)

        # The comparisons below are [M, K]: true relations by triplets.
        subjects, objects = triplets.pairs.T
        subject_grid = np.ix_(true_subjects, subjects)
        object_grid = np.ix_(true_objects, objects)
        same_labels = same_label[subject_grid] & same_label[object_grid]
        same_labels &= true_predicates[:, None] == triplets.predicates

        relation_overlap = np.minimum(overlap[subject_grid], overlap[object_grid])
        self._relation_hits.add(image, triplets.predicates, scores, _hits(relation_overlap, same_labels))

        phrases = box_ops.enclosing(boxes[subjects], boxes[objects])
        true_phrases = box_ops.enclosing(record.boxes[true_subjects], record.boxes[true_objects])
        phrase_overlap = box_ops.iou(true_phrases[:, None], phrases[None])
        self._phrase_hits.add(image, triplets.predicates, scores, _hits(phrase_overlap, same_labels))

    def per_predicate(self) -> dict[str, np.ndarray]:
        """The [R - 1] average precisions of both kinds."""
        return {
            "AP_rel": self._average_precisions(self._relation_hits),
            "AP_phr": self._average_precisions(self._phrase_hits),
        }

    def metrics(self, recall: float) -> Metrics:
        """`recall` is R@50."""
        shares = self._true_counts[1:] / self._true_counts.sum()
        relation_ap, phrase_ap = self.per_predicate().values()
        weighted_relation_ap = float(relation_ap @ shares)
        weighted_phrase_ap = float(phrase_ap @ shares)
        return {
            "R@50": recall,
            "wmAP_rel": weighted_relation_ap,
            "wmAP_phr": weighted_phrase_ap,
            "mAP_rel": relation_ap.mean(),
            "mAP_phr": phrase_ap.mean(),
            "score_wtd": 0.2 * recall + 0.4 * (weighted_relation_ap + weighted_phrase_ap),
            "score_unweighted": 0.2 * recall + 0.4 * (relation_ap.mean() + phrase_ap.mean()),
        }

    def _average_precisions(self, hits: RankedHits) -> np.ndarray:
        precision_sums = np.array([curve.sum() for curve in hits.curves(self._num_predicates)])
        return (precision_sums / np.maximum(self._true_counts, 1))[1:]


def _hits(overlap: np.ndarray, same_labels: np.ndarray) -> np.ndarray:
    """[K] whether each triplet hits a true relation. Both arguments are [M, K].

    A triplet picks the relation that it overlaps most. Only the first to pick a relation hits it; later ones do not
    try the next best.
    """
    overlap = np.where(same_labels, overlap, 0)
    close_triplets = np.flatnonzero(overlap.max(0) > MATCH_IOU)
    picked_relations = overlap.argmax(0)[close_triplets]
    _, first_to_pick = np.unique(picked_relations, return_index=True)
    hits = np.zeros(overlap.shape[1], dtype=bool)
    hits[close_triplets[first_to_pick]] = True
    return hits
