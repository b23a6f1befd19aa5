"""All that a plug-in file needs, under names that stay. See docs/extending.md."""

from maskrcnn_benchmark.data.sampler import SAMPLERS, Sampler
from maskrcnn_benchmark.debias.loss import LOSSES, ClassWeighted, RelationLoss, class_sums, weighted_mean
from maskrcnn_benchmark.debias.scorer import SCORERS, Scorer
from maskrcnn_benchmark.debias.stages import STAGED_METHODS, FinalStage, ImageOutputs, StagedMethod, Workshop
from maskrcnn_benchmark.modeling.relation.head import HEADS, HeadSpec, RelationHead
from maskrcnn_benchmark.modeling.relation.scene import Scene
from maskrcnn_benchmark.structures.distributed import global_mean
from maskrcnn_benchmark.structures.errors import InputError
from maskrcnn_benchmark.structures.graph import HeadOutput, PairTargets, RelationOutput
from maskrcnn_benchmark.structures.registry import Between, Count, NonNegative, Setup, Share
from maskrcnn_benchmark.structures.statistics import DatasetStats

__all__ = [
    "HEADS", "LOSSES", "SAMPLERS", "SCORERS", "STAGED_METHODS", "Between", "ClassWeighted", "Count", "DatasetStats",
    "FinalStage", "HeadOutput", "HeadSpec", "ImageOutputs", "InputError", "NonNegative", "PairTargets", "RelationHead",
    "RelationLoss", "RelationOutput", "Sampler", "Scene", "Scorer", "Setup", "Share", "StagedMethod", "Workshop",
    "class_sums", "global_mean", "weighted_mean",
]  # fmt: skip
