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
    kind, truth = ("boxes", split.boxes) if task is Task.DETECTION else ("relations", split.relations)
    if not len(truth.rows):
        raise InputError(f"{split.name}: has no {kind} to score against")


class Evaluator:
    """Add every image of the split, in any order; then read the result."""

    def __init__(
        self, split: Split, task: Task, zero_shot: ZeroShot | None = None, groups: PredicateGroups | None = None
    ):
        check_evaluable(split, task)
        self.split, self.task, self.zero_shot = split, task, zero_shot
        vocabulary = split.vocabulary
        self._counts = np.bincount(split.relations.rows[:, 2], minlength=vocabulary.num_predicates)[1:]
        self.groups = groups or predicate_groups(vocabulary.predicates, self._counts, "the scored split")
        self._detection = DetectionEvaluator(vocabulary.num_objects)
        self._recall = RecallEvaluator(vocabulary.num_predicates, task.boxes_given, zero_shot)
        on_open_images = split.protocol is Protocol.OPEN_IMAGES and task is not Task.DETECTION
        self._open_images = OpenImagesEvaluator(vocabulary.num_predicates) if on_open_images else None

    def add(self, image: int, graph: Prediction) -> None:
        """`image` is a row of the split."""
        record = self.split[image]
        if self.task is Task.PREDCLS:
            graph = replace(graph, boxes=record.boxes, labels=record.labels, scores=np.ones(len(record.labels)))
        if len(record.relations) or self._open_images is None:
            self._detection.add(record, graph, image)
        if len(record.relations) and self.task is not Task.DETECTION:
            matcher = Matcher(record, graph)
            self._recall.add(record, graph, matcher)
            if self._open_images is not None:
                self._open_images.add(record, graph, matcher, image)

    def metric_names(self) -> list[str]:
        with np.errstate(invalid="ignore"):  # no image has been added yet
            return list(self.result()["metrics"])

    def result(self) -> Result:
        split = self.split
        result: Result = {"task": self.task.value, "protocol": split.protocol.value, "split": split.name}
        result |= {"split_digest": annotations_digest(split), "images": len(split)}
        metrics: Metrics = {}
        if self.task is not Task.DETECTION:
            metrics, per_predicate = self._recall.metrics(self.groups), self._recall.per_predicate()
            if self._open_images is not None:
                metrics = self._open_images.metrics() | {name: metrics[name] for name in ("mR@50", "present-mR@50")}
                per_predicate = {**self._open_images.per_predicate(), "R@50": per_predicate["R@50"]}
            names = split.vocabulary.predicates
            result |= {
                "images_scored": self._recall.images,
                "images_scored_zero_shot": self._recall.zero_shot_images,
                "zero_shot_source": self.zero_shot and self.zero_shot.source,
                "groups_source": self.groups.source,
                "absent_predicates": [name for name, count in zip(names, self._counts, strict=True) if not count],
                "predicates": list(names),
                "predicate_counts": self._counts.tolist(),
                "predicate_groups": [GROUP_NAMES[letter] for letter in self.groups.letters],
                "per_predicate": {name: values.tolist() for name, values in per_predicate.items()},
            }
        metrics["mAP@0.5"] = self._detection.mean_average_precision()
        return {"metrics": {name: None if value is None else float(value) for name, value in metrics.items()}, **result}
