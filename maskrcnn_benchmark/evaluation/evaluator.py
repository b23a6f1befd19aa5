"""All metrics of one split under its protocol."""

from dataclasses import replace
from typing import Any

import numpy as np

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.evaluation.detection import DetectionEvaluator
from maskrcnn_benchmark.evaluation.groups import GROUP_NAMES, PredicateGroups, predicate_groups
from maskrcnn_benchmark.evaluation.matching import Matcher
from maskrcnn_benchmark.evaluation.open_images import OpenImagesEvaluator
from maskrcnn_benchmark.evaluation.recall import Metrics, RecallEvaluator
from maskrcnn_benchmark.evaluation.zero_shot import ZeroShot
from maskrcnn_benchmark.structures.annotations import Protocol, Split, Task, annotations_digest
from maskrcnn_benchmark.structures.prediction import Prediction

Result = dict[str, Any]  # the content of metrics.json


def check_evaluable(split: Split, task: Task) -> None:
    """Refuse a split that lacks the ground truth of the task."""
    if task is Task.DETECTION:
        if not len(split.boxes.rows):
            raise InputError(f"{split.name}: has no boxes to score against")
    elif not len(split.relations.rows):
        raise InputError(f"{split.name}: has no relations to score against")


class Evaluator:
    """Computes the metrics of a split. Add every image, in any order; then read the result."""

    def __init__(
        self, split: Split, task: Task, zero_shot: ZeroShot | None = None, groups: PredicateGroups | None = None
    ):
        check_evaluable(split, task)
        vocabulary = split.vocabulary
        _, _, predicates = split.relations.rows.T
        self.split = split
        self.task = task
        self.zero_shot = zero_shot
        self._predicate_counts = np.bincount(predicates, minlength=vocabulary.num_predicates)[1:]  # [R - 1]
        self.groups = groups or predicate_groups(vocabulary.predicates, self._predicate_counts, "the scored split")
        self._detection = DetectionEvaluator(vocabulary.num_objects)
        self._recall = RecallEvaluator(vocabulary.num_predicates, task.boxes_given, zero_shot)
        self._open_images: OpenImagesEvaluator | None = None
        if split.protocol is Protocol.OPEN_IMAGES and task is not Task.DETECTION:
            self._open_images = OpenImagesEvaluator(vocabulary.num_predicates)

    def add(self, image: int, prediction: Prediction) -> None:
        """Count one image, which is given as a row of the split."""
        record = self.split[image]
        has_relations = len(record.relations) > 0
        if self.task is Task.PREDCLS:
            certain = np.ones(len(record.labels))
            prediction = replace(prediction, boxes=record.boxes, labels=record.labels, scores=certain)
        # The Open Images protocol leaves images without relations out of the mAP too.
        if has_relations or self._open_images is None:
            self._detection.add(record, prediction, image)
        if has_relations and self.task is not Task.DETECTION:
            matcher = Matcher(record, prediction)
            self._recall.add(record, prediction, matcher)
            if self._open_images is not None:
                self._open_images.add(record, prediction, matcher, image)

    def metric_names(self) -> list[str]:
        with np.errstate(invalid="ignore"):  # no image has been added yet
            return list(self.result()["metrics"])

    def result(self) -> Result:
        """The metrics, as fractions, and what they were computed on."""
        result: Result = {
            "metrics": self._metrics(),
            "task": self.task.value,
            "protocol": self.split.protocol.value,
            "split": self.split.name,
            "split_digest": annotations_digest(self.split),
            "images": len(self.split),
        }
        if self.task is not Task.DETECTION:
            result |= self._relation_fields()
        return result

    def _metrics(self) -> Metrics:
        metrics: Metrics = {}
        if self._open_images is not None:
            recalls = self._recall.metrics(self.groups)
            metrics = self._open_images.metrics()
            metrics["mR@50"] = recalls["mR@50"]
            metrics["present-mR@50"] = recalls["present-mR@50"]
        elif self.task is not Task.DETECTION:
            metrics = self._recall.metrics(self.groups)
        metrics["mAP@0.5"] = self._detection.mean_average_precision()
        return {name: None if value is None else float(value) for name, value in metrics.items()}

    def _relation_fields(self) -> Result:
        per_predicate = self._recall.per_predicate()
        if self._open_images is not None:
            per_predicate = self._open_images.per_predicate() | {"R@50": per_predicate["R@50"]}
        names = self.split.vocabulary.predicates
        absent = [name for name, count in zip(names, self._predicate_counts, strict=True) if count == 0]
        return {
            "images_scored": self._recall.images,
            "images_scored_zero_shot": self._recall.zero_shot_images,
            "zero_shot_source": self.zero_shot.source if self.zero_shot else None,
            "groups_source": self.groups.source,
            "absent_predicates": absent,
            "predicates": list(names),
            "predicate_counts": self._predicate_counts.tolist(),
            "predicate_groups": [GROUP_NAMES[letter] for letter in self.groups.letters],
            "per_predicate": {name: values.tolist() for name, values in per_predicate.items()},
        }
