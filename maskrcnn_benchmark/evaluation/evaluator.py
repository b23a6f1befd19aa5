"""All metrics of one split under its protocol."""

from typing import Any

import numpy as np

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.evaluation.detection import DetectionEvaluator
from maskrcnn_benchmark.evaluation.groups import GROUP_NAMES, PredicateGroups, predicate_groups
from maskrcnn_benchmark.evaluation.matching import Matching
from maskrcnn_benchmark.evaluation.open_images import OpenImagesEvaluator
from maskrcnn_benchmark.evaluation.outcomes import OutcomeCollector, Outcomes, with_true_objects
from maskrcnn_benchmark.evaluation.recall import Metrics, Recalls
from maskrcnn_benchmark.evaluation.zero_shot import ZeroShot
from maskrcnn_benchmark.structures.annotations import Protocol, Split, Task, annotations_digest
from maskrcnn_benchmark.structures.prediction import Prediction
from maskrcnn_benchmark.structures.psg import is_psg

Result = dict[str, Any]  # the content of metrics.json


def check_evaluable(split: Split, task: Task, matching: Matching = Matching.MANY_TO_ONE) -> None:
    """Refuse a split that lacks the ground truth of the task, or cannot be scored with this matching."""
    if matching is Matching.ONE_TO_ONE and (task is Task.DETECTION or split.protocol is Protocol.OPEN_IMAGES):
        raise InputError(f"{split.name}: one_to_one matching is for relations under the vg protocol")
    if task is Task.DETECTION:
        if not len(split.boxes.rows):
            raise InputError(f"{split.name}: has no boxes to score against")
    elif not len(split.relations.rows):
        raise InputError(f"{split.name}: has no relations to score against")


class Evaluator:
    """Computes the metrics of a split. Add every image, in any order; then read the result."""

    def __init__(
        self,
        split: Split,
        task: Task,
        zero_shot: ZeroShot | None = None,
        groups: PredicateGroups | None = None,
        matching: Matching = Matching.MANY_TO_ONE,
    ):
        check_evaluable(split, task, matching)
        vocabulary = split.vocabulary
        _, _, predicates = split.relations.rows.T
        self.split = split
        self.task = task
        self.zero_shot = zero_shot
        self.matching = matching
        self._predicate_counts = np.bincount(predicates, minlength=vocabulary.num_predicates)[1:]  # [R - 1]
        self.groups = groups or predicate_groups(vocabulary.predicates, self._predicate_counts, "the scored split")
        self._detection = DetectionEvaluator(vocabulary.num_objects)
        self._collector = OutcomeCollector(split, task, zero_shot, matching)
        self._open_images: OpenImagesEvaluator | None = None
        if split.protocol is Protocol.OPEN_IMAGES and task is not Task.DETECTION:
            self._open_images = OpenImagesEvaluator(vocabulary.num_predicates)

    def add(self, image: int, prediction: Prediction) -> None:
        """Count one image, which is given as a row of the split."""
        record = self.split[image]
        has_relations = len(record.relations) > 0
        if self.task is Task.PREDCLS:
            prediction = with_true_objects(prediction, record)
        # The Open Images protocol leaves images without relations out of the mAP too.
        if has_relations or self._open_images is None:
            self._detection.add(record, prediction, image)
        if has_relations and self.task is not Task.DETECTION:
            self._collector.add(image, record, prediction)
            if self._open_images is not None:
                self._open_images.add(record, prediction, image)

    def outcomes(self) -> Outcomes:
        return self._collector.outcomes()

    def metric_names(self) -> list[str]:
        with np.errstate(invalid="ignore"):  # no image has been added yet
            return list(self.result()["metrics"])

    def result(self) -> Result:
        """The metrics, as fractions, and what they were computed on."""
        metrics: Metrics = {}
        of_relations: Result = {}
        if self.task is not Task.DETECTION:
            group_names = [GROUP_NAMES[letter] for letter in self.groups.letters]
            recalls = Recalls(self.outcomes(), len(self.split), group_names)
            metrics = self._relation_metrics(recalls)
            of_relations = self._relation_fields(recalls, group_names)
        metrics["mAP@0.5"] = self._detection.mean_average_precision()
        return {
            "metrics": {name: None if value is None else float(value) for name, value in metrics.items()},
            "task": self.task.value,
            "protocol": self.split.protocol.value,
            "split": self.split.name,
            "split_digest": annotations_digest(self.split),
            "images": len(self.split),
            **of_relations,
        }

    def _relation_metrics(self, recalls: Recalls) -> Metrics:
        estimates = recalls.estimates(self.split.protocol)
        metrics: Metrics = {name: None if estimate is None else estimate.value for name, estimate in estimates.items()}
        if self._open_images is not None:
            return self._open_images.metrics(metrics["R@50"] or 0) | metrics
        if self.task.boxes_given and self._collector.saw_all_pairs:
            metrics |= recalls.accuracies()
        return metrics

    def _relation_fields(self, recalls: Recalls, group_names: list[str]) -> Result:
        per_predicate = recalls.per_predicate()
        if self._open_images is not None:
            per_predicate = self._open_images.per_predicate() | {"R@50": per_predicate["R@50"]}
        names = self.split.vocabulary.predicates
        absent = [name for name, count in zip(names, self._predicate_counts, strict=True) if count == 0]
        return {
            "matching": self.matching.value,
            **({"psg_on_boxes": True} if is_psg(self.split.vocabulary) else {}),
            "predicate_rank": recalls.predicate_rank() if self._collector.saw_all_pairs else None,
            "images_scored": recalls.images,
            "images_scored_zero_shot": recalls.zero_shot_images,
            "zero_shot_source": self.zero_shot.source if self.zero_shot else None,
            "groups_source": self.groups.source,
            "absent_predicates": absent,
            "predicates": list(names),
            "predicate_counts": self._predicate_counts.tolist(),
            "predicate_groups": group_names,
            "per_predicate": {name: values.tolist() for name, values in per_predicate.items()},
        }
