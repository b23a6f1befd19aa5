"""The description of a whole model, from which it is built, saved and loaded."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from maskrcnn_benchmark.common.registry import Part
from maskrcnn_benchmark.debias.scorers.base import Scorer
from maskrcnn_benchmark.modeling.perception.base import Perception
from maskrcnn_benchmark.modeling.perception.spec import PerceptionSpec
from maskrcnn_benchmark.modeling.relation.decoding import Decoder
from maskrcnn_benchmark.modeling.relation.model import RelationSpec
from maskrcnn_benchmark.modeling.relation.pairs import InferencePairs
from maskrcnn_benchmark.structures.annotations import Task
from maskrcnn_benchmark.structures.statistics import DatasetStats


@dataclass(frozen=True)
class InferenceSpec:
    """How a relation model is used at test time."""

    pairs: InferencePairs
    scorer: Part[Scorer]
    decoder: Decoder


@dataclass(frozen=True)
class ModelSpec:
    """All that predicting needs. It names no sampler, and no loss unless that has a classifier of its own."""

    task: Task
    stats: DatasetStats  # the class names, and the counts of the training set
    perception: Part[Perception]
    perception_spec: PerceptionSpec
    relations: RelationSpec | None  # None for a detector alone
    inference: InferenceSpec | None  # likewise
    settings: Mapping[str, Any]  # the resolved config that gives this spec, by dotted key. A checkpoint saves it
    text_encoder: str = ""  # gives the vectors of the names, on the Hub or as a folder
    takes_new_names: bool = False  # nothing in it belongs to one class or predicate, except such a vector

    def with_stats(self, stats: DatasetStats) -> "ModelSpec":
        """The spec of the same architecture for another vocabulary, without the starting vectors of the old names."""
        relations = self.relations
        if relations is not None:
            head_spec = replace(relations.head_spec, stats=stats, word_vectors=None, predicate_vectors=lambda: None)
            relations = replace(relations, head_spec=head_spec)
        perception_spec = replace(self.perception_spec, vocabulary=stats.vocabulary)
        return replace(self, stats=stats, perception_spec=perception_spec, relations=relations)
