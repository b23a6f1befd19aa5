"""Fitting a model's calibration to what it predicts for validation images."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from maskrcnn_benchmark.evaluation.matching import LIST_LENGTH, Matcher, Matching
from maskrcnn_benchmark.structures.annotations import ImageRecord
from maskrcnn_benchmark.structures.calibration import UNCALIBRATED, Calibration
from maskrcnn_benchmark.structures.prediction import Prediction

_MOST_IMAGES = 1000  # more would hardly move five numbers
_PULL = 0.5  # towards the scores as they are, which keeps a fit to few images, or to a faultless model, finite
_LEAST_FACTOR = 0.05  # of a slope or a power, so that a higher score always stays higher
_LEAST_THRESHOLD = 0.05  # a model that has learned nothing then shows nothing


@dataclass(frozen=True)
class _Image:
    object_scores: np.ndarray  # [N]
    is_object: np.ndarray  # [N] whether each is annotated
    end_scores: np.ndarray  # [P, 2] those of each pair's objects
    pair_scores: np.ndarray  # [P] the sum over its predicates
    has_both_objects: np.ndarray  # [P]
    is_related: np.ndarray  # [P] whether it is annotated, with any predicate
    true_objects: int
    true_pairs: int


class Calibrator:
    """Is given the predictions of a validation one by one, and then fits the calibration."""

    def __init__(self) -> None:
        self._images: list[_Image] = []

    def add(self, record: ImageRecord, prediction: Prediction) -> None:
        if len(self._images) == _MOST_IMAGES:
            return
        prediction = prediction.top(LIST_LENGTH)  # any further pairs were kept since they are annotated
        matcher = Matcher(record, prediction, Matching.MANY_TO_ONE)
        is_object = matcher.matches.sum(0) > 0
        image = _Image(
            object_scores=prediction.scores,
            is_object=is_object,
            end_scores=prediction.scores[prediction.pairs],
            pair_scores=prediction.predicate_scores[:, 1:].clip(min=0).sum(1),
            has_both_objects=is_object[prediction.pairs].all(1),
            is_related=matcher.on_pair(prediction.pairs).sum(0) > 0,
            true_objects=len(record.boxes),
            true_pairs=len(np.unique(record.relations[:, :2], axis=0)),
        )
        self._images.append(image)

    def fit(self) -> Calibration:
        if not self._images:
            return UNCALIBRATED
        return self._with_relations(self._with_objects(Calibration(images=len(self._images))))

    def _with_objects(self, calibration: Calibration) -> Calibration:
        scores, is_object = self._joined("object_scores"), self._joined("is_object")
        if (scores >= 1).all():  # they were given
            return calibration
        fitted = _fitted(calibration, ("object_slope", "object_shift"), lambda each: each.of_objects(scores), is_object)
        true_objects = sum(image.true_objects for image in self._images)
        return replace(fitted, least_object=_threshold(fitted.of_objects(scores), is_object, true_objects))

    def _with_relations(self, calibration: Calibration) -> Calibration:
        scores, is_related = self._joined("pair_scores")[:, None], self._joined("is_related")
        if not len(scores):  # a detector
            return calibration
        of_ends = calibration.of_objects(self._joined("end_scores"))  # [P, 2]

        def of_relations(each: Calibration) -> np.ndarray:
            return each.of_relations(each.of_pairs(scores), of_ends)

        fitted = _fitted(calibration, ("pair_slope", "pair_shift", "objects_power"), of_relations, is_related)
        true_pairs = sum(image.true_pairs for image in self._images)
        found = self._joined("has_both_objects")
        return replace(
            fitted,
            least_relation=_threshold(of_relations(fitted), is_related, true_pairs),
            least_pair=_threshold(fitted.of_pairs(scores[found]), is_related[found], int(is_related.sum())),
        )

    def _joined(self, field: str) -> np.ndarray:
        return np.concatenate([getattr(image, field) for image in self._images])


def _fitted(
    start: Calibration, fields: Sequence[str], probabilities: Callable[[Calibration], np.ndarray], is_true: np.ndarray
) -> Calibration:
    """The calibration with those values of the `fields` under which what is true is most likely."""
    from scipy.optimize import minimize  # slow to import, and predicting shares this package

    first = np.array([getattr(start, field) for field in fields])

    def with_values(values: np.ndarray) -> Calibration:
        return replace(start, **dict(zip(fields, values.tolist(), strict=True)))

    def loss(values: np.ndarray) -> float:
        predicted = probabilities(with_values(values))
        of_truth = np.where(is_true, predicted, 1 - predicted).clip(min=1e-12)
        return -np.log(of_truth).sum() + _PULL * np.square(values - first).sum()

    bounds = [(None, None) if field.endswith("shift") else (_LEAST_FACTOR, None) for field in fields]
    return with_values(minimize(loss, first, method="L-BFGS-B", bounds=bounds).x.round(3))


def _threshold(probabilities: np.ndarray, is_true: np.ndarray, total: int) -> float:
    """For calibrated scores, the threshold with the best F1 is half of that F1 (Lipton et al., 2014).

    It is thus 0.5 for a faultless model, and lower where annotations are incomplete. `total` counts all that is true.
    """
    hits = np.cumsum(is_true[np.argsort(-probabilities, kind="stable")])
    f1 = 2 * hits / (np.arange(1, len(hits) + 1) + np.maximum(total, hits))
    return round(max(float(f1.max(initial=0)) / 2, _LEAST_THRESHOLD), 3)
