"""The two kinds of model: a detector alone, and a frozen perception with a relation model on it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from maskrcnn_benchmark.common.devices import by_image
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.debias.scorers.base import Scorer
from maskrcnn_benchmark.modeling.narrowing import Narrowing
from maskrcnn_benchmark.modeling.perception.base import Percept, Perception
from maskrcnn_benchmark.modeling.perception.blank import blank_percept
from maskrcnn_benchmark.modeling.relation.checks import checked_scores
from maskrcnn_benchmark.modeling.relation.many_pairs import run_on_pairs
from maskrcnn_benchmark.modeling.relation.model import ModelInput, ModelOutput, RelationModel
from maskrcnn_benchmark.modeling.relation.pairs import ALL_PAIRS, InferencePairs
from maskrcnn_benchmark.modeling.spec import ModelSpec
from maskrcnn_benchmark.structures.annotations import Task
from maskrcnn_benchmark.structures.batch import Batch
from maskrcnn_benchmark.structures.prediction import Prediction
from maskrcnn_benchmark.structures.vocabulary import Vocabulary

PERCEPTION_PREFIX = "detector."  # of the perception's tensors in a checkpoint
CLASSIFIER_PREFIX = "loss_classifier."  # of those of a loss's classifier


class Model(nn.Module):
    """What testing and predicting need of either kind."""

    def __init__(self, spec: ModelSpec, perception: Perception):
        super().__init__()
        self.spec = spec
        self.perception = perception
        self.narrowing: Narrowing | None = None
        self.dtype = torch.float32

    @property
    def vocabulary(self) -> Vocabulary:
        """The names by which the labels of its input are numbered."""
        return self.spec.stats.vocabulary

    @property
    def output_vocabulary(self) -> Vocabulary:
        """The names by which its predictions are numbered."""
        return self.vocabulary if self.narrowing is None else self.narrowing.vocabulary

    def predict(self, batch: Batch, task: Task, with_features: bool = False) -> list[Prediction]:
        """One prediction for each image, in the resized image's pixels. `task` says what is given of the objects."""
        raise NotImplementedError

    @contextmanager
    def without_test_options(self) -> Iterator[None]:
        """Predict as the model was trained, without what its head adds only for a test, such as TDE."""
        yield

    def check_ready(self) -> None:
        """Raise InputError if it cannot predict."""

    def speed_up(self, dtype: torch.dtype) -> None:
        """Called once by the loader, when the weights are on their device."""
        self.dtype = dtype

    def recount(self) -> None:
        """Replace what a loaded model counted on its checkpoint's training set by the counts in its spec."""

    def saved_parts(self) -> dict[str, nn.Module]:
        """The modules that a checkpoint holds, by the prefix of their tensors' names."""
        return {PERCEPTION_PREFIX: self.perception}

    def weights(self) -> dict[str, Tensor]:
        """The tensors that a checkpoint holds."""
        weights: dict[str, Tensor] = {}
        for prefix, part in self.saved_parts().items():
            weights |= part.state_dict(prefix=prefix)
        return weights

    def load_weights(self, weights: Mapping[str, Tensor]) -> None:
        for prefix, part in self.saved_parts().items():
            part.load_state_dict({name: weights[prefix + name] for name in part.state_dict()})


class DetectorModel(Model):
    """A detector alone. Its predictions have objects and no pairs."""

    def predict(self, batch: Batch, task: Task, with_features: bool = False) -> list[Prediction]:
        if with_features:
            raise InputError("features come from a relation model, and this is a detector")
        objects = self.perception(batch, Task.DETECTION, with_maps=False).objects
        counts = objects.segments.counts
        boxes, labels, scores = (by_image(rows, counts) for rows in (objects.boxes, objects.labels, objects.scores))
        no_pairs = np.zeros((0, 2), np.int64)
        no_scores = np.zeros((0, self.spec.stats.vocabulary.num_predicates), np.float32)
        predictions = [Prediction(boxes[n], labels[n], scores[n], no_pairs, no_scores) for n in range(len(counts))]
        if self.narrowing is None:
            return predictions
        return [self.narrowing(prediction) for prediction in predictions]


class SceneGraphModel(Model):
    """A batch goes one way: perception, pairs, relation model, scorer, decoder."""

    def __init__(self, spec: ModelSpec, perception: Perception, scorer: Scorer):
        super().__init__(spec, perception)
        assert spec.relations is not None and spec.inference is not None
        self.inference = spec.inference
        self.relation_model = RelationModel(spec.relations, perception)
        self.perception.requires_grad_(False).eval()
        self.scorer = scorer

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.perception.eval()
        return self

    def perceive(self, batch: Batch, task: Task) -> Percept:
        return self.perception(batch, task, with_maps=self.relation_model.reads_maps, for_training=self.training)

    def forward(
        self, batch: Batch, task: Task, choose_pairs: InferencePairs | None = None, needs_features: bool = True
    ) -> ModelOutput:
        """The logits of the pairs that a test scores, and their features if the caller needs them."""
        percept = self.perceive(batch, task)
        percept, _ = self.relation_model.classify_boxes(percept)
        choose_pairs = choose_pairs or self.inference.pairs
        pairs = choose_pairs(percept.objects, self.relation_model.fusion.related_share)
        return run_on_pairs(self.relation_model, percept, pairs, needs_features)

    def on_annotations(self, batch: Batch) -> ModelOutput:
        """The logits of all pairs of the annotated boxes, whatever the model's task."""
        return self(batch, Task.SGCLS if self.spec.task is Task.SGCLS else Task.PREDCLS, ALL_PAIRS)

    def predict(self, batch: Batch, task: Task, with_features: bool = False) -> list[Prediction]:
        output = self(batch, task, needs_features=with_features or not self.scorer.is_built_in())
        object_features = self.object_features(output) if with_features else None
        scores = checked_scores(self.scorer, output.relations)
        [predictions] = self.inference.decoder(output, [scores], object_features, self.narrowing)
        return predictions

    def predict_with_each(self, batch: Batch, scorers: Sequence[Scorer]) -> Iterator[list[Prediction]]:
        """The predictions under each scorer, from one pass through the network."""
        output = self(batch, self.spec.task, needs_features=not all(scorer.is_built_in() for scorer in scorers))
        score_tables = (checked_scores(scorer, output.relations) for scorer in scorers)
        return self.inference.decoder(output, score_tables, narrowing=self.narrowing)

    @torch.no_grad()
    def pair_feature_width(self) -> int:
        """Found by a trial on a blank image, so that no head has to declare it."""
        percept = blank_percept(self.perception, self.spec.task)
        pairs = ALL_PAIRS(percept.objects, self.relation_model.fusion.related_share)
        was_training = self.training
        output = self.eval().relation_model(ModelInput(percept, pairs))
        self.train(was_training)
        return output.relations.pair_features.shape[1]

    @contextmanager
    def without_test_options(self) -> Iterator[None]:
        head = self.relation_model.head
        head.uses_test_options = False
        try:
            yield
        finally:
            head.uses_test_options = True

    def check_ready(self) -> None:
        self.scorer.check_ready()

    def speed_up(self, dtype: torch.dtype) -> None:
        super().speed_up(dtype)
        self.perception.speed_up(dtype)

    def recount(self) -> None:
        stats = self.spec.stats
        self.relation_model.fusion.recount(stats)
        self.relation_model.head.recount(stats)
        if self.relation_model.loss_classifier is not None:
            self.relation_model.loss_classifier.recount(stats)
        self.scorer = self.inference.scorer.build(stats).to(self.perception.device)

    def saved_parts(self) -> dict[str, nn.Module]:
        return {PERCEPTION_PREFIX: self.perception, "": self.relation_model}

    def object_features(self, output: ModelOutput) -> Tensor:
        """[N, D], where D is 0 for a model that has none."""
        if output.head.object_features is not None:
            return output.head.object_features
        if self.relation_model.object_features is not None:
            return output.scene.object_features
        return output.objects.boxes.new_zeros(len(output.objects), 0)
