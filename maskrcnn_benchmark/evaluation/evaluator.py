"""All metrics of one split under its protocol."""

from dataclasses import replace

import numpy as np

from maskrcnn_benchmark.common.errors import InputError, blame
from maskrcnn_benchmark.evaluation.ceiling import both_found
from maskrcnn_benchmark.evaluation.detection import DetectionEvaluator
from maskrcnn_benchmark.evaluation.groups import GROUP_NAMES, PredicateGroups, predicate_groups
from maskrcnn_benchmark.evaluation.matching import Matcher, Matching, open_images_triplets, unconstrained_triplets
from maskrcnn_benchmark.evaluation.merged_boxes import merge_boxes
from maskrcnn_benchmark.evaluation.object_sizes import recall_by_size
from maskrcnn_benchmark.evaluation.open_images import OpenImagesEvaluator
from maskrcnn_benchmark.evaluation.outcomes import Outcomes
from maskrcnn_benchmark.evaluation.recall import Recalls
from maskrcnn_benchmark.evaluation.zero_shot import ZeroShot
from maskrcnn_benchmark.runs.result import Metrics, Result
from maskrcnn_benchmark.structures.annotations import Protocol, Split, Task, annotations_digest
from maskrcnn_benchmark.structures.novel import Novel
from maskrcnn_benchmark.structures.prediction import Prediction
from maskrcnn_benchmark.structures.psg import is_psg


def check_evaluable(split: Split, task: Task, matching: Matching = Matching.MANY_TO_ONE) -> None:
    """Refuse a split that lacks the ground truth of the task, or cannot be scored with this matching."""
    if matching is Matching.ONE_TO_ONE and (task is Task.DETECTION or split.protocol is Protocol.OPEN_IMAGES):
        raise InputError(f"{split.name}: one_to_one matching is for relations under the vg protocol")
    if task is Task.DETECTION:
        if not len(split.boxes.rows):
            raise InputError(f"{split.name}: has no boxes to score against")
    elif not len(split.relations.rows):
        raise InputError(f"{split.name}: has no relations to score against")


def check_lists_novel(split: Split, novel: Novel) -> None:
    """Refuse novel names that the split does not list. Without a list, it has only the names that happen to occur."""
    names = split.vocabulary
    with blame(split.name):
        novel.check_names(
            names.objects if split.lists_objects else None, names.predicates if split.lists_predicates else None
        )


class Evaluator:
    """Computes the metrics of a split that has passed `check_evaluable`. Add every image, in any order."""

    def __init__(
        self,
        split: Split,
        task: Task,
        zero_shot: ZeroShot | None = None,
        groups: PredicateGroups | None = None,
        matching: Matching = Matching.MANY_TO_ONE,
        novel: Novel | None = None,
    ):
        vocabulary = split.vocabulary
        self._digest = annotations_digest(split)
        self.novel = novel
        if novel is not None and novel.merges_true_boxes(matching):
            split, _ = merge_boxes(split)
        self.split = split
        self.task = task
        self.zero_shot = zero_shot
        self.matching = matching
        self.outcomes = Outcomes.before_any_image(split)
        if novel is not None:
            self.outcomes = self.outcomes.with_novel(novel, split)
        self._predicate_counts = np.bincount(self.outcomes.predicates, minlength=vocabulary.num_predicates)[1:]
        self._groups = groups or predicate_groups(vocabulary.predicates, self._predicate_counts, "the scored split")
        self._saw_all_pairs = True  # no list was cut above a pair that has the objects of a true relation
        self._is_found = np.zeros(len(split.boxes.rows), bool)  # of each true object, in SGDet
        self._both_found = np.zeros(len(split.relations.rows), bool)  # of each true relation, in SGDet
        self._detection = DetectionEvaluator(vocabulary.num_objects)
        self._open_images: OpenImagesEvaluator | None = None
        if split.protocol is Protocol.OPEN_IMAGES and task is not Task.DETECTION:
            self._open_images = OpenImagesEvaluator(vocabulary.num_predicates)

    def add(self, image: int, prediction: Prediction, overlap: np.ndarray | None = None) -> None:
        """Count one image, which is given as a row of the split. `overlap` is as for a Matcher."""
        record = self.split[image]
        has_relations = len(record.relations) > 0
        if self.task is Task.PREDCLS:  # the objects are given, whatever a prediction says of them
            scores = np.ones(len(record.labels))
            prediction = replace(prediction, boxes=record.boxes, labels=record.labels, scores=scores)
        # The Open Images protocol leaves images without relations out of the mAP too.
        if has_relations or self._open_images is None:
            self._detection.add(record, prediction, image)
        if not has_relations or self.task is Task.DETECTION:
            return

        matcher = Matcher(record, prediction, self.matching, overlap)
        if self._open_images is None:
            unconstrained, _ = unconstrained_triplets(prediction)
        else:
            unconstrained, triplet_scores = open_images_triplets(prediction)
            self._open_images.add(image, matcher, unconstrained, triplet_scores)
        rows = slice(*self.split.relations.starts[image : image + 2])
        if self.zero_shot is not None:
            self.outcomes.is_zero_shot[rows] = self.zero_shot(record)
        self._saw_all_pairs &= prediction.has_annotated_pairs or not prediction.is_cut
        self.outcomes.fill(rows, matcher, unconstrained, ranks_annotated=self.task.boxes_given and self._saw_all_pairs)
        if self.task is Task.SGDET:  # from the boxes alone, since a saved list of pairs is cut
            box_rows = slice(*self.split.boxes.starts[image : image + 2])
            self._is_found[box_rows] = matcher.matches.any(1)
            self._both_found[rows] = both_found(record.relations, matcher.matches)

    def metric_names(self) -> list[str]:
        with np.errstate(invalid="ignore"):  # no image has been added yet
            return list(self.result().metrics)

    def result(self) -> Result:
        split = self.split
        of_boxes = {"mAP@0.5": self._detection.mean_average_precision()}
        result = Result(of_boxes, self.task, split.protocol, split.name, len(split), self._digest)
        if self.task is Task.DETECTION:
            return result

        group_names = [GROUP_NAMES[letter] for letter in self._groups.letters]
        recalls = Recalls(self.outcomes, len(split), group_names)
        estimates = recalls.estimates(split.protocol)
        metrics: Metrics = {name: None if estimate is None else estimate.value for name, estimate in estimates.items()}
        per_predicate = recalls.per_predicate()
        if self._open_images is not None:
            metrics = self._open_images.metrics(metrics["R@50"] or 0) | metrics
            per_predicate = self._open_images.per_predicate() | {"R@50": per_predicate["R@50"]}
        elif self.task.boxes_given and self._saw_all_pairs:
            metrics |= recalls.accuracies()
        if self.task is Task.SGDET:
            ceiling = recalls.share(self._both_found, split.protocol)
            result = replace(result, recall_ceiling=ceiling, by_size=recall_by_size(split, recalls, self._is_found))
        return replace(
            result,
            metrics=metrics | of_boxes,
            matching=self.matching.value,
            predicates=list(split.vocabulary.predicates),
            predicate_counts=self._predicate_counts.tolist(),
            predicate_groups=group_names,
            per_predicate={name: values.tolist() for name, values in per_predicate.items()},
            groups_source=self._groups.source,
            predicate_rank=recalls.predicate_rank() if self._saw_all_pairs else None,
            images_scored=recalls.images,
            images_scored_zero_shot=recalls.zero_shot_images,
            zero_shot_source=self.zero_shot.source if self.zero_shot else None,
            novel=self.novel,
            psg_on_boxes=is_psg(split.vocabulary),
        )
