"""From a relation model's output to each image's ranked prediction."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from maskrcnn_benchmark.common.devices import by_image
from maskrcnn_benchmark.modeling.layers.labels import final_labels
from maskrcnn_benchmark.modeling.narrowing import Narrowing
from maskrcnn_benchmark.modeling.relation.model import ModelOutput
from maskrcnn_benchmark.modeling.relation.relation_nms import relation_nms
from maskrcnn_benchmark.structures.prediction import Prediction


@dataclass(frozen=True)
class Decoder:
    refines_labels: bool  # report the head's object labels, and not the perception's
    nms_threshold: float | None  # of late NMS; None keeps the labels of detections
    relation_nms: bool

    def __call__(
        self,
        output: ModelOutput,
        score_tables: Iterable[Tensor],
        object_features: Tensor | None = None,
        narrowing: Narrowing | None = None,
    ) -> Iterator[list[Prediction]]:
        """For each [P, R] table of predicate scores, one prediction for each image, in the resized image's pixels.

        With [N, D] `object_features`, the predictions also hold those and the pair features.
        """
        object_counts = output.objects.segments.counts
        pair_counts = output.pairs.segments.counts
        boxes, labels, scores = (by_image(rows, object_counts) for rows in self.final_objects(output, narrowing))
        pairs = by_image(output.pairs.within_images(output.objects), pair_counts)
        if object_features is not None:
            of_objects = by_image(object_features.float(), object_counts)
            of_pairs = by_image(output.relations.pair_features.float(), pair_counts)

        for table in score_tables:
            predictions = []
            for image, predicate_scores in enumerate(by_image(table.float(), pair_counts)):
                prediction = Prediction(
                    boxes=boxes[image],
                    labels=labels[image],
                    scores=scores[image],
                    pairs=pairs[image],
                    predicate_scores=predicate_scores,
                    object_features=None if object_features is None else of_objects[image],
                    pair_features=None if object_features is None else of_pairs[image],
                )
                if narrowing is not None:
                    prediction = narrowing(prediction)
                if self.relation_nms:
                    prediction = relation_nms(prediction)
                predictions.append(prediction.ranked())
            yield predictions

    def final_objects(self, output: ModelOutput, narrowing: Narrowing | None = None) -> tuple[Tensor, Tensor, Tensor]:
        """[N, 4] boxes, [N] labels and [N] scores. A detection takes the box that was regressed for its final label."""
        objects = output.objects
        logits = output.head.object_logits if self.refines_labels else objects.logits
        if narrowing is not None and not objects.are_detections:  # a given box cannot be dropped for its class
            logits = narrowing.masked(logits)
        if objects.are_detections and self.nms_threshold is None:
            labels = objects.labels
        else:
            labels = final_labels(logits, objects, self.nms_threshold or 0)
        rows = torch.arange(labels.shape[0], device=labels.device)
        scores = objects.scores if objects.keeps_labels else logits.float().softmax(1)[rows, labels]
        boxes = objects.boxes if objects.class_boxes is None else objects.class_boxes[rows, labels]
        return boxes, labels, scores
