"""Faster R-CNN on a feature pyramid (Ren et al., 2015; Lin et al., 2017)."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
from torch import Tensor, nn

from maskrcnn_benchmark.common.devices import by_image
from maskrcnn_benchmark.common.registry import Part
from maskrcnn_benchmark.modeling.models.base import MODELS, Model
from maskrcnn_benchmark.modeling.models.spec import ModelSpec
from maskrcnn_benchmark.modeling.perception.base import Perception
from maskrcnn_benchmark.modeling.perception.faster_rcnn import FasterRCNN
from maskrcnn_benchmark.modeling.perception.spec import PerceptionSpec
from maskrcnn_benchmark.structures.annotations import Task
from maskrcnn_benchmark.structures.batch import Batch
from maskrcnn_benchmark.structures.prediction import Prediction
from maskrcnn_benchmark.structures.statistics import DatasetStats

if TYPE_CHECKING:
    from maskrcnn_benchmark.checkpoint.content import Checkpoint

PERCEPTION_PREFIX = "detector."  # of the perception's tensors in a checkpoint


@dataclass(frozen=True, kw_only=True)
class DetectorSpec(ModelSpec):
    perception: Part[Perception]
    perception_spec: PerceptionSpec
    frozen_stages: int  # of the backbone, when the detector is trained
    freezes_batch_norm: bool

    def new_perception(self) -> Perception:
        return self.perception.build(replace(self.perception_spec, is_new=self.is_new))

    def with_stats(self, stats: DatasetStats) -> Self:
        return replace(self, stats=stats, perception_spec=replace(self.perception_spec, vocabulary=stats.vocabulary))


@MODELS.register("faster_rcnn", title="Faster R-CNN")
class Detector(Model):
    """The detector alone. Its predictions have objects and no pairs."""

    tasks = (Task.DETECTION,)
    has_perception = True

    spec: DetectorSpec

    def __init__(self, spec: DetectorSpec):
        super().__init__(spec)
        perception = spec.new_perception()
        assert isinstance(perception, FasterRCNN)
        self.perception = perception

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        return self.perception.losses(batch)

    def predict(self, batch: Batch, task: Task) -> list[Prediction]:
        objects = self.perception(batch, Task.DETECTION, with_maps=False).objects
        counts = objects.segments.counts
        boxes, labels, scores = (by_image(rows, counts) for rows in (objects.boxes, objects.labels, objects.scores))
        no_pairs = np.zeros((0, 2), np.int64)
        no_scores = np.zeros((0, self.vocabulary.num_predicates), np.float32)
        return [Prediction(boxes[n], labels[n], scores[n], no_pairs, no_scores) for n in range(len(counts))]

    def saved_parts(self) -> dict[str, nn.Module]:
        return {PERCEPTION_PREFIX: self.perception}

    def weights_in(self, checkpoint: "Checkpoint") -> dict[str, Tensor]:
        """The checkpoint may be a two-stage model's."""
        checkpoint.check_same_detector(self.spec.settings)
        return checkpoint.only(PERCEPTION_PREFIX).fitting(self.weights())

    def start_training(self, trained_on: DatasetStats) -> None:
        assert self.perception.backbone is not None
        self.perception.backbone.freeze_early_stages(self.spec.frozen_stages, self.spec.freezes_batch_norm)
