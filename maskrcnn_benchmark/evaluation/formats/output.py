"""What a file of predictions holds for one image, in whichever format."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.runs.marks import ResultMarks
from maskrcnn_benchmark.structures.prediction import Prediction
from maskrcnn_benchmark.structures.vocabulary import Vocabulary


class Layout(Enum):
    STORED = auto()  # a run's predictions.h5
    OURS = auto()  # JSON as `sgg predict` writes it
    SCORES = auto()  # the same from another program: a score for every predicate of each pair
    LIST = auto()  # ranked triplets without scores. Each is a row that offers one predicate


@dataclass(frozen=True)
class Output:
    prediction: Prediction
    names: Vocabulary  # of the prediction's labels and columns
    layout: Layout
    marks: ResultMarks = field(default_factory=ResultMarks)
    masks: Any = None  # as the file has them; they are checked only if they are scored
    has_shared_objects: bool = False  # although it is a list, it says which of its boxes are one object


@dataclass(frozen=True)
class Table:
    """A table of triplets that has been read."""

    graphs: Callable[[], Iterator[tuple[str, Any]]]  # each image's id, and its graph as a data set has it
    is_ours: bool  # `sgg predict` wrote it: its objects are numbered, and it has only each pair's best predicate


class UnusableAnswer(InputError):
    """An image's answer is no scene graph. Unlike a fault in a table of scores, that is the model's own failure."""


class AmbiguousAnswer(InputError):
    """A record has two fields that could be the model's answer. That is a fault of the whole file."""


Outputs = Iterator[tuple[str, Output | InputError]]  # with each image's key
