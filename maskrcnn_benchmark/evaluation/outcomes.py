"""What became of each true relation. All recall metrics, their intervals and the report's errors follow from it."""

import base64
import io
import zipfile
import zlib
from dataclasses import dataclass, fields, replace

import numpy as np

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.evaluation.matching import (
    LIST_LENGTH,
    Matcher,
    Matching,
    constrained_triplets,
    open_images_triplets,
    unconstrained_triplets,
)
from maskrcnn_benchmark.evaluation.zero_shot import ZeroShot
from maskrcnn_benchmark.structures.annotations import ImageRecord, Protocol, Split, Task, first_of_each_pair
from maskrcnn_benchmark.structures.prediction import Prediction

NO_PAIR = -1


@dataclass(frozen=True)
class Outcomes:
    """One entry for each of the split's M true relations, in its order.

    A rank is the place in a list at which the relation is first recalled, from 0, or LIST_LENGTH if it is not.
    """

    images: np.ndarray  # the row of its image in the split
    predicates: np.ndarray  # its predicate
    is_zero_shot: np.ndarray
    stands_for_pair: np.ndarray  # true for one of the relations on each ordered pair of boxes
    ranks: np.ndarray  # under the graph constraint
    unconstrained_ranks: np.ndarray  # in Open Images' own list, under that protocol
    pair_ranks: np.ndarray  # whatever the predicate
    annotated_ranks: np.ndarray  # among the annotated pairs alone, where boxes are given
    taken_for: np.ndarray  # the best predicate of the best pair that has its objects, or NO_PAIR
    predicate_places: np.ndarray  # how many predicates that pair prefers to the true one, or NO_PAIR

    def to_text(self) -> str:
        """Compressed, to go into a JSON file. It takes about five characters for a relation."""
        stream = io.BytesIO()
        np.savez_compressed(stream, **vars(self))
        return base64.b64encode(stream.getvalue()).decode()

    @classmethod
    def from_text(cls, text: str) -> "Outcomes":
        try:
            with np.load(io.BytesIO(base64.b64decode(text))) as arrays:
                return cls(**{field.name: arrays[field.name] for field in fields(cls)})
        except (ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile, zlib.error):
            raise InputError("its outcomes are damaged") from None

    def confusion(self, num_predicates: int) -> np.ndarray:
        """[R - 1, R - 1] counts of true foreground predicates, by row, against those that they were taken for."""
        counts = np.zeros((num_predicates, num_predicates), np.int64)
        has_pair = self.taken_for != NO_PAIR
        np.add.at(counts, (self.predicates[has_pair], self.taken_for[has_pair]), 1)
        return counts[1:, 1:]


class OutcomeCollector:
    """Finds the outcomes of a split's relations. Add its images in any order."""

    def __init__(self, split: Split, task: Task, zero_shot: ZeroShot | None, matching: Matching):
        self.split = split
        self.task = task
        self.zero_shot = zero_shot
        self.matching = matching
        self.saw_all_pairs = True  # no list was cut above a pair that has the objects of a true relation
        # [6, M] the last six fields of Outcomes
        self._found = np.full((6, len(split.relations.rows)), LIST_LENGTH, np.int32)
        self._is_zero_shot = np.zeros(len(split.relations.rows), bool)

    def add(self, image: int, record: ImageRecord, prediction: Prediction) -> None:
        """Count the `record` in this row of the split, which must have a relation."""
        if self.task is Task.PREDCLS:
            prediction = with_true_objects(prediction, record)
        rows = slice(*self.split.relations.starts[image : image + 2])
        ranks, unconstrained_ranks, pair_ranks, annotated_ranks, taken_for, places = self._found[:, rows]
        if self.zero_shot is not None:
            self._is_zero_shot[rows] = self.zero_shot(record)

        matcher = Matcher(record, prediction, self.matching)
        ranks[:] = matcher.ranks(constrained_triplets(prediction))
        is_open_images = self.split.protocol is Protocol.OPEN_IMAGES
        unconstrained, _ = open_images_triplets(prediction) if is_open_images else unconstrained_triplets(prediction)
        unconstrained_ranks[:] = matcher.ranks(unconstrained)
        self.saw_all_pairs &= prediction.has_annotated_pairs or not prediction.is_cut
        if self.task.boxes_given and self.saw_all_pairs:
            annotated = np.flatnonzero(prediction.is_annotated(record.relations))[:LIST_LENGTH]
            annotated_ranks[:] = matcher.ranks(constrained_triplets(prediction, annotated))

        taken_for[:] = places[:] = NO_PAIR
        on_pair = matcher.on_pair(prediction.pairs)  # [M, P]
        found = np.flatnonzero(on_pair.any(1))
        if len(found):
            best_pairs = on_pair[found].argmax(1)
            pair_ranks[found] = best_pairs.clip(max=LIST_LENGTH)
            preferred = np.argsort(-prediction.predicate_scores[best_pairs, 1:], axis=1, kind="stable") + 1
            taken_for[found] = preferred[:, 0]
            places[found] = (preferred == record.relations[found, 2:]).argmax(1)

    def outcomes(self) -> Outcomes:
        relations = self.split.relations
        in_split = relations.rows.copy()  # with the boxes counted through the whole split
        in_split[:, :2] += self.split.boxes.starts[relations.images, None]
        stands_for_pair = np.zeros(len(in_split), bool)
        stands_for_pair[first_of_each_pair(in_split, np.arange(len(in_split)))] = True
        predicates = relations.rows[:, 2].astype(np.int32)
        return Outcomes(
            relations.images.astype(np.int32), predicates, self._is_zero_shot, stands_for_pair, *self._found
        )


def with_true_objects(prediction: Prediction, record: ImageRecord) -> Prediction:
    """In PredCls the objects are given, whatever a prediction says of them."""
    return replace(prediction, boxes=record.boxes, labels=record.labels, scores=np.ones(len(record.labels)))
