"""A perception, and a relation head on what it finds (Tang et al., 2020)."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor, nn

from maskrcnn_benchmark.common.devices import Runtime
from maskrcnn_benchmark.debias.losses.base import ClassifierSpec
from maskrcnn_benchmark.debias.scorers.base import Scorer
from maskrcnn_benchmark.modeling.layers.linear import idle
from maskrcnn_benchmark.modeling.models.base import MODELS, Model, OnnxGraphs
from maskrcnn_benchmark.modeling.models.faster_rcnn import PERCEPTION_PREFIX
from maskrcnn_benchmark.modeling.models.spec import StartingWeights
from maskrcnn_benchmark.modeling.models.two_stage import graphs, making, names
from maskrcnn_benchmark.modeling.models.two_stage.in_training import Student
from maskrcnn_benchmark.modeling.models.two_stage.objective import Objective
from maskrcnn_benchmark.modeling.models.two_stage.spec import TwoStageSpec
from maskrcnn_benchmark.modeling.perception.base import Percept, Perception
from maskrcnn_benchmark.modeling.perception.blank import blank_percept
from maskrcnn_benchmark.modeling.relation.checks import checked_scores
from maskrcnn_benchmark.modeling.relation.many_pairs import run_on_pairs
from maskrcnn_benchmark.modeling.relation.model import ModelInput, ModelOutput, RelationModel
from maskrcnn_benchmark.modeling.relation.pairs import ALL_PAIRS, InferencePairs
from maskrcnn_benchmark.structures.annotations import Task
from maskrcnn_benchmark.structures.batch import Batch
from maskrcnn_benchmark.structures.prediction import Prediction
from maskrcnn_benchmark.structures.statistics import DatasetStats
from maskrcnn_benchmark.structures.vocabulary import Vocabulary

if TYPE_CHECKING:
    from maskrcnn_benchmark.checkpoint.content import Checkpoint

logger = logging.getLogger(__name__)


@MODELS.register("two_stage")
class TwoStage(Model):
    """A batch goes one way: perception, pairs, relation model, and then the loss, or the scorer and the decoder.

    Details:
        - docs/models.md describes the heads and the features. Most heads take their widths from `EMBED_DIM` and the
          `CONTEXT_` keys of `MODEL.ROI_RELATION_HEAD`.
        - In SGCls and SGDet, most heads predict the object labels again. The description of a head says so if it keeps
          the detector's labels.
        - With `TEST.RELATION.RELATION_NMS`, two pairs conflict if their subjects have the same label and an IoU of at
          least 0.6, and their objects do too. The highest score that is left gives its pair that predicate, which the
          pairs in conflict then lose. This repeats until every pair has a predicate.
        - A predicate that a pair loses gets a score of 0, so stored predictions give the same metrics as the test did.
          A pair that loses every predicate is dropped.
        - Relation NMS applies in validation, tests, curves and prediction. The `ng-` metrics lose the suppressed
          triplets too, and lower triplets move up in their place. A@K can fall, because the annotated pair may be the
          one that yields.
        - Relation NMS seldom acts in SGDet, because late NMS has already given overlapping boxes different labels.
    """

    has_perception = True
    has_head = True

    spec: TwoStageSpec

    def __init__(self, spec: TwoStageSpec, perception: Perception | None = None):
        super().__init__(spec)
        self.perception = spec.new_perception() if perception is None else perception
        self.relation_model = RelationModel(spec.relations, self.perception)
        self.perception.requires_grad_(False).eval()
        for part in self.perception.trained_parts().values():
            part.requires_grad_()
        self.scorer = Scorer()  # until it is made ready. A scorer's tensors are not among the weights
        self.observed: Mapping[str, Any] = {}  # by each scorer that has watched its training
        self.objective: Objective | None = None
        self._has_warned_of_features = False

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        assert self.objective is not None
        percept = self.perceive(batch, self.spec.task)
        losses = self.objective(self.relation_model, percept, batch) | dict(percept.losses)
        if any(loss.requires_grad for loss in losses.values()):
            return losses
        return {name: loss + idle(self) for name, loss in losses.items()}  # the others wait for this backward pass

    def predict(self, batch: Batch, task: Task, with_features: bool = False) -> list[Prediction]:
        output = self(batch, task, needs_features=not self.scorer.is_built_in(), for_caller=with_features)
        object_features = self.object_features(output) if with_features else None
        scores = checked_scores(self.scorer, output.relations)
        [predictions] = self.spec.inference.decoder(output, [scores], object_features, self.narrowing)
        return predictions

    checked_predictions = predict  # each of its parts is checked, and the decoder ranks and narrows

    def perceive(self, batch: Batch, task: Task) -> Percept:
        return self.perception(batch, task, with_maps=self.relation_model.reads_maps, for_training=self.training)

    def forward(
        self,
        batch: Batch,
        task: Task,
        choose_pairs: InferencePairs | None = None,
        needs_features: bool = True,
        for_caller: bool = False,
    ) -> ModelOutput:
        """The logits of the pairs that a test scores, and their features if those are needed.

        `for_caller` also keeps a feature of each object, for `object_features`.
        """
        wants_tokens = for_caller and not self.relation_model.reads_maps
        percept = self.perception.with_tokens(batch, task) if wants_tokens else self.perceive(batch, task)
        percept, _ = self.relation_model.classify_boxes(percept)
        choose_pairs = choose_pairs or self.spec.inference.pairs
        pairs = choose_pairs(percept.objects, self.relation_model.fusion.related_share)
        return run_on_pairs(self.relation_model, percept, pairs, needs_features or for_caller)

    def on_annotations(self, batch: Batch) -> ModelOutput:
        """The logits of all pairs of the annotated boxes, whatever the model's task."""
        return self(batch, Task.SGCLS if self.spec.task is Task.SGCLS else Task.PREDCLS, ALL_PAIRS)

    def predict_with_each(self, batch: Batch, scorers: Sequence[Scorer]) -> Iterator[list[Prediction]]:
        """The predictions under each scorer, from one pass through the network."""
        output = self(batch, self.spec.task, needs_features=not all(scorer.is_built_in() for scorer in scorers))
        score_tables = (checked_scores(scorer, output.relations) for scorer in scorers)
        return self.spec.inference.decoder(output, score_tables, narrowing=self.narrowing)

    def object_features(self, output: ModelOutput) -> Tensor:
        """[N, D] those that the head reads, or else the detector's tokens. D is 0 for a model that has neither."""
        if output.head.object_features is not None:
            return output.head.object_features
        if self.relation_model.object_features is not None:
            return output.scene.object_features
        if output.tokens is not None:
            return output.tokens
        if not self._has_warned_of_features:
            self._has_warned_of_features = True
            logger.warning(
                "The objects' features are empty: this head reads none, and no detector has seen the images. "
                "With MODEL.HUB_DETECTOR.NAME and the images' files, they are that detector's tokens"
            )
        return output.objects.boxes.new_zeros(len(output.objects), 0)

    @classmethod
    def check_exportable(cls, spec: Any) -> None:
        graphs.check_exportable(spec)

    def onnx_graphs(self) -> OnnxGraphs:
        return graphs.graphs_of(self)

    def for_names(self, wanted: Vocabulary) -> Self:
        if wanted != self.vocabulary and self.spec.takes_new_names:
            return names.renamed(self, wanted)
        return super().for_names(wanted)

    def check_ready(self) -> None:
        self.scorer.check_ready()

    def unfindable_classes(self, classes: tuple[str, ...]) -> str:
        return self.perception.unfindable_classes(classes)

    @contextmanager
    def without_test_options(self) -> Iterator[None]:
        head = self.relation_model.head
        head.uses_test_options = False
        try:
            yield
        finally:
            head.uses_test_options = True

    # Making one

    @classmethod
    def for_new_run(cls, spec: Any, start: StartingWeights | None, runtime: Runtime) -> Self:
        return making.for_new_run(cls, spec, start, runtime)

    @classmethod
    def loaded(cls, spec: Any, checkpoint: "Checkpoint", runtime: Runtime) -> Self:
        return making.loaded(cls, spec, checkpoint, runtime, for_new_run=False)

    @classmethod
    def can_skip_initialising(cls, spec: Any) -> bool:
        if spec.hub_detector and spec.hub_detector.has_own_network:  # transformers builds that
            return False
        return cls.is_built_in() and spec.perception.is_built_in and spec.relations.head.is_built_in

    def made_ready(self, runtime: Runtime) -> Self:
        self.scorer = self.spec.inference.scorer.build(self.spec.stats)
        if (observed := self.observed.get(self.spec.inference.scorer.name)) is not None:
            self.scorer.load_state_dict(observed)
        self.to(runtime.device).perception.speed_up(runtime.dtype)
        relations = self.spec.relations
        if (loss := relations.classifier_of) and loss.cls.classifier_class:
            spec = ClassifierSpec(self.spec.stats, self.pair_feature_width(), loss.options, *relations.loss_frequency)
            self.relation_model.loss_classifier = loss.cls.classifier_class(spec)
        return super().made_ready(runtime)

    @torch.no_grad()
    def pair_feature_width(self) -> int:
        """Found by a trial on a blank image, so that no head has to declare it."""
        percept = blank_percept(self.perception, self.spec.task)
        pairs = ALL_PAIRS(percept.objects, self.relation_model.fusion.related_share)
        was_training = self.training
        output = self.eval().relation_model(ModelInput(percept, pairs))
        self.train(was_training)
        return output.relations.pair_features.shape[1]

    def saved_parts(self) -> dict[str, nn.Module]:
        return {PERCEPTION_PREFIX: self.perception, "": self.relation_model}

    # Training

    def start_training(self, trained_on: DatasetStats) -> None:
        training = self.spec.training
        assert training is not None
        observers = {}
        for part in training.observers:
            is_in_use = part.name == self.spec.inference.scorer.name
            observers[part.name] = self.scorer if is_in_use else part.build(self.spec.stats)
        student = Student(self.relation_model, training.num_steps, self.pair_feature_width)
        self.objective = Objective(training, trained_on, student, observers).to(self.device)
        for name in observers.keys() & self.observed.keys():
            observers[name].load_state_dict(self.observed[name])
        self.observed = {}

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.perception.eval()
        return self

    def trained_parts(self) -> dict[str, nn.Module]:
        parts = {PERCEPTION_PREFIX + prefix: part for prefix, part in self.perception.trained_parts().items()}
        parts[""] = self.relation_model
        if self.objective is None:
            return parts
        return parts | {"loss.": self.objective.loss, "scorers.": self.objective.observers}

    def lr_factor(self, parameter_name: str) -> float:
        if parameter_name.startswith(PERCEPTION_PREFIX):
            return self.perception.lr_factor(parameter_name.removeprefix(PERCEPTION_PREFIX))
        return self.relation_model.head.lr_factor(parameter_name)

    def after_step(self, step: int) -> None:
        assert self.objective is not None
        self.objective.loss.after_step(step)

    def training_state(self) -> dict[str, Any]:
        assert self.objective is not None
        observed = {name: dict(scorer.state_dict()) for name, scorer in self.objective.observers.items()}
        return {"loss": dict(self.objective.loss.state_dict()), "scorers": observed}

    def load_training_state(self, state: Mapping[str, Any]) -> None:
        assert self.objective is not None
        self.objective.loss.load_state_dict(state["loss"])

    def by_predicate(self) -> dict[str, Tensor]:
        assert self.objective is not None
        return self.objective.loss.by_predicate()
