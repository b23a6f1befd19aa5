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
    Triplets,
    constrained_triplets,
)
from maskrcnn_benchmark.structures.annotations import Split, first_of_each_pair
from maskrcnn_benchmark.structures.novel import Novel
from maskrcnn_benchmark.structures.subsets import related_rows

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
    # Each of these two is there only if names of its kind are novel.
    joins_novel_objects: np.ndarray | None = None  # its subject and its object both are
    novel_predicates: np.ndarray | None = None  # [K] their labels, also of those that no relation has

    @classmethod
    def before_any_image(cls, split: Split) -> "Outcomes":
        """With nothing recalled, for `fill` to complete."""
        relations = split.relations
        in_split = relations.rows.copy()  # with the boxes counted through the whole split
        in_split[:, :2] += split.boxes.starts[relations.images, None]
        is_zero_shot, stands_for_pair = np.zeros((2, len(in_split)), bool)
        stands_for_pair[first_of_each_pair(in_split, np.arange(len(in_split)))] = True
        images, predicates = relations.images.astype(np.int32), relations.rows[:, 2].astype(np.int32)
        ranks = np.full((4, len(in_split)), LIST_LENGTH, np.int32)
        of_best_pairs = np.full((2, len(in_split)), NO_PAIR, np.int32)
        return cls(images, predicates, is_zero_shot, stands_for_pair, *ranks, *of_best_pairs)

    def with_novel(self, novel: Novel, split: Split) -> "Outcomes":
        is_novel = np.isin(split.labels.rows, novel.object_labels(split.vocabulary))  # [N]
        subjects, objects = related_rows(split).T
        return replace(
            self,
            joins_novel_objects=is_novel[subjects] & is_novel[objects] if novel.objects else None,
            novel_predicates=novel.predicate_labels(split.vocabulary) if novel.predicates else None,
        )

    def fill(self, rows: slice, matcher: Matcher, unconstrained: Triplets, ranks_annotated: bool) -> None:
        """Enter what became of one image's relations, which are in these rows."""
        prediction, relations = matcher.prediction, matcher.record.relations
        self.ranks[rows] = matcher.ranks(constrained_triplets(prediction))
        self.unconstrained_ranks[rows] = matcher.ranks(unconstrained)
        if ranks_annotated:
            annotated = np.flatnonzero(prediction.is_annotated(relations))[:LIST_LENGTH]
            self.annotated_ranks[rows] = matcher.ranks(constrained_triplets(prediction, annotated))

        on_pair = matcher.on_pair(prediction.pairs)  # [M, P]
        found = np.flatnonzero(on_pair.any(1))
        if len(found):
            best_pairs = on_pair[found].argmax(1)
            self.pair_ranks[rows][found] = best_pairs.clip(max=LIST_LENGTH)
            preferred = np.argsort(-prediction.predicate_scores[best_pairs, 1:], axis=1, kind="stable") + 1
            self.taken_for[rows][found] = preferred[:, 0]
            self.predicate_places[rows][found] = (preferred == relations[found, 2:]).argmax(1)

    def to_text(self) -> str:
        """Compressed, to go into a JSON file."""
        stream = io.BytesIO()
        np.savez_compressed(stream, **{name: array for name, array in vars(self).items() if array is not None})
        return base64.b64encode(stream.getvalue()).decode()

    @classmethod
    def from_text(cls, text: str) -> "Outcomes":
        try:
            with np.load(io.BytesIO(base64.b64decode(text))) as arrays:
                return cls(**{field.name: arrays[field.name] for field in fields(cls) if field.name in arrays})
        except (ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile, zlib.error):
            raise InputError("its outcomes are damaged") from None

    def confusion(self, num_predicates: int) -> np.ndarray:
        """[R - 1, R - 1] counts of true foreground predicates, by row, against those that they were taken for."""
        counts = np.zeros((num_predicates, num_predicates), np.int64)
        has_pair = self.taken_for != NO_PAIR
        np.add.at(counts, (self.predicates[has_pair], self.taken_for[has_pair]), 1)
        return counts[1:, 1:]
