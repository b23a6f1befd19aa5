"""All that a plug-in file needs, under names that stay. See docs/extending.md."""

from maskrcnn_benchmark.common.distributed import global_mean, global_sum
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.registry import Between, Count, NonNegative, Positive, Setup, Share
from maskrcnn_benchmark.debias.losses.base import (
    LOSSES,
    Classifier,
    ClassifierSpec,
    ClassWeighted,
    ModelInTraining,
    PairWeighted,
    RelationLoss,
    class_sums,
    weighted_mean,
)
from maskrcnn_benchmark.debias.samplers.base import SAMPLERS, Sampler
from maskrcnn_benchmark.debias.scorers.base import SCORERS, Scorer
from maskrcnn_benchmark.debias.staged.base import STAGED_METHODS, FinalStage, ImageOutputs, StagedMethod, Workshop
from maskrcnn_benchmark.loggers.base import LOGGERS, LoggedRun, Logger
from maskrcnn_benchmark.modeling.heads.base import HEADS, HeadSpec, RelationHead
from maskrcnn_benchmark.modeling.models.base import MODELS, Group, Model
from maskrcnn_benchmark.modeling.models.spec import ModelSpec
from maskrcnn_benchmark.modeling.perception.base import PERCEPTIONS, Perception
from maskrcnn_benchmark.modeling.perception.pyramid import Pyramid
from maskrcnn_benchmark.modeling.perception.spec import PerceptionSpec
from maskrcnn_benchmark.modeling.relation.scene import Scene
from maskrcnn_benchmark.structures.annotations import Task
from maskrcnn_benchmark.structures.batch import Batch
from maskrcnn_benchmark.structures.boxes import iou as box_iou
from maskrcnn_benchmark.structures.outputs import HeadOutput, PairTargets, RelationOutput
from maskrcnn_benchmark.structures.prediction import Detections, Prediction
from maskrcnn_benchmark.structures.statistics import DatasetStats

__all__ = [
    "HEADS",
    "LOGGERS",
    "LOSSES",
    "MODELS",
    "PERCEPTIONS",
    "SAMPLERS",
    "SCORERS",
    "STAGED_METHODS",
    "Batch",
    "Between",
    "ClassWeighted",
    "Classifier",
    "ClassifierSpec",
    "Count",
    "DatasetStats",
    "Detections",
    "FinalStage",
    "Group",
    "HeadOutput",
    "HeadSpec",
    "ImageOutputs",
    "InputError",
    "LoggedRun",
    "Logger",
    "Model",
    "ModelInTraining",
    "ModelSpec",
    "NonNegative",
    "PairTargets",
    "PairWeighted",
    "Perception",
    "PerceptionSpec",
    "Positive",
    "Prediction",
    "Pyramid",
    "RelationHead",
    "RelationLoss",
    "RelationOutput",
    "Sampler",
    "Scene",
    "Scorer",
    "Setup",
    "Share",
    "StagedMethod",
    "Task",
    "Workshop",
    "box_iou",
    "class_sums",
    "global_mean",
    "global_sum",
    "weighted_mean",
]  # fmt: skip
