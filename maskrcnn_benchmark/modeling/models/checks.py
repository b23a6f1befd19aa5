"""What goes into a model's `predict`, and what comes out of it."""

from dataclasses import replace

import numpy as np

from maskrcnn_benchmark.common.returned import wrong_return
from maskrcnn_benchmark.structures.annotations import Task
from maskrcnn_benchmark.structures.batch import Batch
from maskrcnn_benchmark.structures.prediction import Prediction
from maskrcnn_benchmark.structures.vocabulary import Vocabulary


def without_answers(batch: Batch, task: Task) -> Batch:
    """The batch with only what the task gives, so that no model can read an answer by mistake."""
    samples = []
    for sample in batch.samples:
        if not task.boxes_given:
            sample = replace(sample, boxes=sample.boxes[:0], labels=sample.labels[:0])
        elif task is Task.SGCLS:
            sample = replace(sample, labels=np.zeros_like(sample.labels))
        samples.append(replace(sample, relations=sample.relations[:0]))
    return replace(batch, samples=tuple(samples))


def check_prediction_list(model: object, predictions: object, batch: Batch, task: Task, names: Vocabulary) -> None:
    if not isinstance(predictions, list) or len(predictions) != len(batch.samples):
        raise wrong_return(model, "predict", "a list with a Prediction for each image", predictions)
    for prediction, sample in zip(predictions, batch.samples, strict=True):
        if not isinstance(prediction, Prediction):
            raise wrong_return(model, "predict", "a Prediction for each image", prediction)
        num_objects = len(sample.boxes if task.boxes_given else prediction.boxes)
        num_pairs = len(prediction.pairs)
        shapes = {
            "boxes": (num_objects, 4),
            "labels": (num_objects,),
            "scores": (num_objects,),
            "pairs": (num_pairs, 2),
            "predicate_scores": (num_pairs, names.num_predicates),
        }
        for field, shape in shapes.items():
            array = getattr(prediction, field)
            if not isinstance(array, np.ndarray) or array.shape != shape:
                raise wrong_return(model, "predict", f"`{field}` as a NumPy array of shape {list(shape)}", array)
        ranges = {"labels": (1, len(names.objects)), "pairs": (0, num_objects - 1)}
        for field, (least, most) in ranges.items():
            array = getattr(prediction, field)
            outside = array[(array < least) | (array > most)]
            if array.dtype.kind not in "iu" or outside.size:
                found = outside[0].item() if outside.size else array
                raise wrong_return(model, "predict", f"`{field}` as whole numbers from {least} to {most}", found)
        if (prediction.scores < 0).any() or (prediction.predicate_scores < 0).any():
            raise wrong_return(model, "predict", "scores of 0 or more, which are multiplied", "negative ones")
