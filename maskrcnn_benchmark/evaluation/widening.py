"""Scoring a model on a split that has names which it lacks. It never predicts those, so their relations are missed."""

from dataclasses import replace

import numpy as np

from maskrcnn_benchmark.evaluation.matching import NOT_OFFERED
from maskrcnn_benchmark.structures.annotations import Split, Task
from maskrcnn_benchmark.structures.prediction import Prediction
from maskrcnn_benchmark.structures.subsets import in_known_names, with_boxes
from maskrcnn_benchmark.structures.vocabulary import Vocabulary, labels_of


def as_input(split: Split, of_model: Vocabulary, task: Task) -> Split:
    """The split as the model reads it. In PredCls it is not shown the objects of the classes that it lacks."""
    split = in_known_names(split, of_model)
    return with_boxes(split, split.labels.rows > 0) if task is Task.PREDCLS else split


class Widening:
    """From predictions on that input, in a part of the split's names, to the split's own names and boxes."""

    def __init__(self, part: Vocabulary, split: Split, task: Task):
        self._split, self._task = split, task
        self._labels = np.append(0, labels_of(part.objects, split.vocabulary.objects))
        self._columns = np.append(0, labels_of(part.predicates, split.vocabulary.predicates))

    def __call__(self, image: int, prediction: Prediction) -> Prediction:
        scores = np.full((len(prediction.pairs), self._split.vocabulary.num_predicates), NOT_OFFERED, np.float32)
        scores[:, self._columns] = prediction.predicate_scores
        prediction = replace(prediction, labels=self._labels[prediction.labels], predicate_scores=scores)
        if self._task is not Task.PREDCLS:
            return prediction
        boxes, labels = self._split.boxes[image], self._split.labels[image]
        shown = np.flatnonzero(np.isin(labels, self._labels))
        confidences = np.ones(len(labels), np.float32)
        return replace(prediction, boxes=boxes, labels=labels, scores=confidences, pairs=shown[prediction.pairs])
