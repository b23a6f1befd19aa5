"""How a model's scores become the probabilities that people are shown."""

from dataclasses import dataclass, replace

import numpy as np

_LEAST_SCORE = 1e-9  # keeps a logit finite


@dataclass(frozen=True)
class Calibration:
    """Two curves that were fitted on validation images (Platt, 1999), and the least that is worth showing.

    The defaults leave the scores as they are.
    """

    object_slope: float = 1.0
    object_shift: float = 0.0
    pair_slope: float = 1.0
    pair_shift: float = 0.0
    objects_power: float = 1.0  # below 1 if the two objects of a pair tend to be right or wrong together
    least_object: float = 0.25
    least_relation: float = 0.1
    least_pair: float = 0.4  # of a relation whose objects are certain
    images: int = 0  # that it was fitted on

    def of_objects(self, scores: np.ndarray) -> np.ndarray:
        """[N] the probability that each object is annotated. One that was given as certain stays so."""
        return np.where(scores >= 1, 1.0, _bent(scores, self.object_slope, self.object_shift))

    def of_pairs(self, predicate_scores: np.ndarray) -> np.ndarray:
        """[P] from [P, R - 1] the probability that each pair has any of these predicates, if its objects are right."""
        return _bent(predicate_scores.clip(min=0).sum(1, dtype=np.float64), self.pair_slope, self.pair_shift)

    def of_relations(self, of_pairs: np.ndarray, of_ends: np.ndarray) -> np.ndarray:
        """[P] the probability that a pair's objects are right and related. `of_ends` is [P, 2], from `of_objects`."""
        return of_pairs * of_ends.prod(1) ** self.objects_power

    def for_given_objects(self) -> "Calibration":
        """The scores of another detector are taken as they are."""
        return replace(self, object_slope=1.0, object_shift=0.0, least_object=Calibration.least_object)


UNCALIBRATED = Calibration()


def _bent(scores: np.ndarray, slope: float, shift: float) -> np.ndarray:
    """A straight line from logit to logit."""
    scores = scores.astype(np.float64).clip(_LEAST_SCORE, 1 - _LEAST_SCORE)
    logits = slope * np.log(scores / (1 - scores)) + shift
    return np.exp(-np.logaddexp(0, -logits))
