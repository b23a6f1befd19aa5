"""The data of the page's error view: a few test images for each kind of error, with every run's graph of them.

An error is a true relation that is not among the first K triplets, with K as in the main R@K. Its kind is its predicate
and what that was taken for. All runs share the images, so the page grows little with their number.
"""

import base64
import io
from collections.abc import Sequence
from typing import Any

import numpy as np

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.progress import progress
from maskrcnn_benchmark.drawing.figures import thumbnail
from maskrcnn_benchmark.evaluation.details import RELATIONS_SHOWN
from maskrcnn_benchmark.evaluation.matching import Matcher, Matching, constrained_triplets
from maskrcnn_benchmark.evaluation.outcomes import NO_PAIR, Outcomes
from maskrcnn_benchmark.report.plots.qualitative import photograph_of
from maskrcnn_benchmark.report.short_paths import without_folders
from maskrcnn_benchmark.report.stored_tests import StoredTests
from maskrcnn_benchmark.runs.stored import Run
from maskrcnn_benchmark.structures.annotations import ImageRecord, Ragged, Split, rows_by_key
from maskrcnn_benchmark.structures.prediction import Prediction
from maskrcnn_benchmark.structures.vocabulary import labels_of

_THUMBNAIL_SIDE = 560
_THUMBNAIL_QUALITY = 55
_EXAMPLES = 3  # of a kind of error, after which more are worth nothing
_WORTH_OF_ANOTHER = 0.25  # example of a kind, against the one before
_WORTH_OF_ALL = 10  # what all errors share out besides, so that the most frequent kinds come first
_CANDIDATES = 30  # images that are considered for a kind


class _RunErrors:
    """A run's outcomes, in the numbers of the view's split."""

    def __init__(self, run: Run, outcomes: Outcomes, split: Split):
        self.run = run
        self.outcomes = outcomes
        self.labels = np.append(0, labels_of(run.result.predicates, split.vocabulary.predicates))
        has_pair = outcomes.taken_for != NO_PAIR
        self.taken_for = np.where(has_pair, self.labels[outcomes.taken_for], 0)  # [M] 0 without a pair
        self.errors = np.flatnonzero(outcomes.ranks >= run.result.main_rank)  # rows of the relations
        true = split.relations.rows[self.errors, 2]
        self.kinds = true * split.vocabulary.num_predicates + self.taken_for[self.errors]  # one for each error


def error_view(runs: Sequence[Run], tests: StoredTests, most_images: int) -> dict[str, Any]:
    """For runs of one task on one benchmark. `problems` says why any of them is left out."""
    split, usable, problems = None, [], []
    for run in runs:
        try:
            tests.predictions(run)
            split = split or tests.ground_truth(run)[0]
            usable.append(_RunErrors(run, tests.evidence(run).outcomes, split))
        except InputError as error:
            problems.append(f"{run.name}: {without_folders(error)}")
    if split is None or not usable:
        return {"runs": [], "problems": problems}
    rows = _chosen_images(usable, split, most_images)
    return {
        "listLength": runs[0].result.main_rank,
        "bestShown": RELATIONS_SHOWN,
        "classes": ["", *split.vocabulary.objects],
        "predicates": ["", *split.vocabulary.predicates],
        "images": [_true_image(split[row]) for row in progress(rows, "Reading images", len(rows), "image")],
        "runs": [_of_run(errors, split, rows, tests) for errors in usable],
        "problems": problems,
    }


def _chosen_images(runs: Sequence[_RunErrors], split: Split, most: int) -> list[int]:
    """Rows of the split. Each is the image that adds most to the examples so far, and is not crowded."""
    worths, candidates = _kinds_of_error(runs, split)
    if not candidates:
        return []
    table = Ragged.of(candidates)
    kinds, images = table.images, table.rows  # [K] each: an image that shows a kind
    examples = np.zeros(len(worths), int)  # of each kind so far
    crowding = np.sqrt(split.relations.counts.clip(min=RELATIONS_SHOWN))
    chosen: list[int] = []
    while len(chosen) < most:
        worths_now = np.where(examples < _EXAMPLES, worths * _WORTH_OF_ANOTHER**examples, 0)
        gains = np.bincount(images, worths_now[kinds], len(split)) / crowding
        gains[chosen] = 0
        if not gains.any():
            break
        chosen.append(int(gains.argmax()))
        examples[kinds[images == chosen[-1]]] += 1
    return sorted(chosen, key=lambda row: split.relations.counts[row])


def _kinds_of_error(runs: Sequence[_RunErrors], split: Split) -> tuple[np.ndarray, list[np.ndarray]]:
    """For each kind of error of each run: what an example of it is worth, and the least crowded images that show it."""
    worths, candidates = [], []
    image_of, crowding = split.relations.images, split.relations.counts
    for run in runs:
        predicates = split.relations.rows[run.errors, 2]
        errors_by_predicate = np.bincount(predicates)
        for rows in rows_by_key(run.kinds):
            # Every predicate has the same worth to share out, so that a rare one gets examples too.
            share_in_predicate = len(rows) / errors_by_predicate[predicates[rows[0]]]
            worths.append(share_in_predicate + _WORTH_OF_ALL * len(rows) / len(predicates))
            images = np.unique(image_of[run.errors[rows]])
            candidates.append(images[np.argsort(crowding[images], kind="stable")[:_CANDIDATES]])
    return np.array(worths), candidates


def _true_image(record: ImageRecord) -> dict[str, Any]:
    photograph = photograph_of(record)
    source = ""
    if photograph is not None:
        stream = io.BytesIO()
        thumbnail(photograph, _THUMBNAIL_SIDE).save(stream, "JPEG", quality=_THUMBNAIL_QUALITY, optimize=True)
        source = f"data:image/jpeg;base64,{base64.b64encode(stream.getvalue()).decode()}"
    objects = _objects(record.boxes, record.labels)
    relations = record.relations.tolist()
    return {"id": record.id, "size": record.size, "photo": source, "objects": objects, "relations": relations}


def _objects(boxes: np.ndarray, labels: np.ndarray) -> list[list[int]]:
    """For each: x1, y1, x2, y2 and the label."""
    return np.column_stack([boxes.round(), labels]).astype(int).tolist()


def _of_run(errors: _RunErrors, split: Split, rows: Sequence[int], tests: StoredTests) -> dict[str, Any]:
    """Its kinds of error as the true predicate, what it was taken for and the count, and its graphs of the images."""
    stored = tests.predictions(errors.run)
    predictions = stored.of_images(set(split.ids[rows].tolist()))
    images = []
    for row in rows:
        record = split[row]
        prediction = predictions[record.id].translated(stored.vocabulary, split.vocabulary)
        relations = slice(*split.relations.starts[row : row + 2])
        image = _predicted_image(record, prediction, errors.outcomes.ranks[relations], errors.run)
        image["takenFor"] = errors.taken_for[relations].tolist()
        images.append(image)
    kinds, counts = np.unique(errors.kinds, return_counts=True)
    table = np.column_stack([*np.divmod(kinds, split.vocabulary.num_predicates), counts])
    return {"name": errors.run.name, "errors": table[np.argsort(-counts, kind="stable")].tolist(), "images": images}


def _predicted_image(record: ImageRecord, prediction: Prediction, true_ranks: np.ndarray, run: Run) -> dict[str, Any]:
    """The best triplets, those that recall a true relation, and the best one on each true pair.

    Each is subject, object, predicate, rank, and 1 for a hit. `true_ranks` [M] are where the true ones are recalled.
    """
    matcher = Matcher(record, prediction, Matching(run.result.matching))
    triplets = constrained_triplets(prediction)
    guesses = [int(row.argmax()) if row.any() else -1 for row in matcher.on_pair(triplets.pairs)]  # their ranks
    all_ranks = np.arange(len(triplets.pairs))
    ranks = np.flatnonzero((all_ranks < RELATIONS_SHOWN) | np.isin(all_ranks, [*guesses, *true_ranks]))
    pairs = triplets.pairs[ranks]
    image: dict[str, Any] = {"ranks": true_ranks.tolist(), "guesses": guesses, "listed": len(all_ranks)}
    if run.result.task != "predcls":  # there the objects are the true ones
        used, pairs = np.unique(pairs.ravel(), return_inverse=True)
        image["objects"] = _objects(prediction.boxes[used], prediction.labels[used])
    is_hit = matcher.hits(triplets)[:, ranks].any(0)
    image["triplets"] = np.column_stack([pairs.reshape(-1, 2), triplets.predicates[ranks], ranks, is_hit]).tolist()
    return image
