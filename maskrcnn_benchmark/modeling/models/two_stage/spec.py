"""What a two-stage model is built from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

from torch import Tensor

from maskrcnn_benchmark.common.registry import Part
from maskrcnn_benchmark.debias.losses.base import RelationLoss
from maskrcnn_benchmark.debias.scorers.base import Scorer
from maskrcnn_benchmark.debias.staged.base import StagedMethod
from maskrcnn_benchmark.modeling.models.faster_rcnn import DetectorSpec
from maskrcnn_benchmark.modeling.perception.spec import HubDetectorSpec
from maskrcnn_benchmark.modeling.relation.decoding import Decoder
from maskrcnn_benchmark.modeling.relation.model import RelationSpec
from maskrcnn_benchmark.modeling.relation.pairs import InferencePairs
from maskrcnn_benchmark.modeling.relation.sampling import TrainingPairs
from maskrcnn_benchmark.modeling.text_vectors import TextEncoder
from maskrcnn_benchmark.structures.statistics import DatasetStats


@dataclass(frozen=True)
class InferenceSpec:
    """How it is used at test time."""

    pairs: InferencePairs
    scorer: Part[Scorer]
    decoder: Decoder


@dataclass(frozen=True)
class TrainingSpec:
    """What only training needs."""

    pairs: TrainingPairs
    loss: Part[RelationLoss]
    stages: Part[StagedMethod]
    observers: tuple[Part[Scorer], ...]  # the scorers that watch training, so that a test can choose any of them
    smooths_labels: bool
    num_steps: int
    # The starting values of a new model.
    glove: Callable[[Sequence[str], int, bool], Tensor] | None  # from names, a width and whether they are phrases
    imagenet: bool  # its bodies start from ImageNet weights
    body_weights: Path | None  # of a head that has a body of its own


@dataclass(frozen=True, kw_only=True)
class TwoStageSpec(DetectorSpec):
    relations: RelationSpec
    inference: InferenceSpec
    training: TrainingSpec | None  # None if a plug-in that only training needs is not loaded
    text_encoder: str  # gives the vectors of the names, on the Hub or as a folder

    @property
    def hub_detector(self) -> HubDetectorSpec | None:
        per_object = self.perception_spec.per_object
        return None if per_object is None else per_object.detector

    def with_stats(self, stats: DatasetStats) -> Self:
        """It leaves out the starting vectors of the old names."""
        head_spec = replace(self.relations.head_spec, stats=stats, word_vectors=None, predicate_vectors=lambda: None)
        return replace(super().with_stats(stats), relations=replace(self.relations, head_spec=head_spec))

    def with_starting_values(self) -> Self:
        """The spec with what only a new head reads: word vectors, and the weights of its body."""
        training, names = self.training, self.vocabulary
        assert training is not None
        head_spec = replace(self.relations.head_spec, imagenet=training.imagenet, body_weights=training.body_weights)
        width = head_spec.embed_dim
        if self.text_encoder:
            encode = TextEncoder(self.text_encoder)
            of_predicates = encode(names.predicates, width)
            head_spec = replace(
                head_spec, word_vectors=encode(names.objects, width), predicate_vectors=lambda: of_predicates
            )
        elif training.glove is not None:
            head_spec = replace(
                head_spec,
                word_vectors=training.glove(names.objects, width, False),
                predicate_vectors=partial(training.glove, names.predicates, width, True),
            )
        return replace(self, relations=replace(self.relations, head_spec=head_spec))
