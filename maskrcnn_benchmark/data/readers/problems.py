"""What must hold for an image's annotations in every format, and how a reader reports that it does not."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from maskrcnn_benchmark.common import parsing
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.faults import LabelZero, PredicateZero
from maskrcnn_benchmark.common.limits import MAX_IMAGE_PIXELS
from maskrcnn_benchmark.structures.annotations import ImageRecord, Split
from maskrcnn_benchmark.structures.vocabulary import Vocabulary, check_not_shifted


@dataclass(frozen=True)
class Problem:
    """A fault in a user's annotations, and where it is."""

    place: str  # such as "image 17"
    cause: str
    kind: type[InputError] = InputError  # or a class of `common.faults`

    @classmethod
    def of(cls, place: str, error: InputError) -> "Problem":
        return cls(place, str(error), type(error))

    def __str__(self) -> str:
        return f"{self.place}: {self.cause}"


# A reader calls this for each problem. If it returns, the reader goes on without that image.
OnProblem = Callable[[Problem], None]


def refuse(problem: Problem) -> None:
    raise InputError(str(problem))


def split_of(name: str, vocabulary: Vocabulary, records: list[ImageRecord]) -> Split:
    """The split of the records, of which there must be some, each with its own id."""
    if not records:
        raise InputError("has no images")
    [(image_id, count)] = Counter(record.id for record in records).most_common(1)
    if count > 1:
        raise InputError(f"the image id {image_id} is given {count} times")
    return Split.of(name, vocabulary, records)


def check_lists_not_shifted(vocabulary: Vocabulary, records: list[ImageRecord]) -> None:
    """For a format whose numbers are positions in its lists of names."""
    labels = {label for record in records for label in record.labels.tolist()}
    predicates = {predicate for record in records for predicate in record.relations[:, 2].tolist()}
    check_not_shifted(vocabulary.objects, labels, "object classes")
    check_not_shifted(vocabulary.predicates, predicates, "predicate classes")


def record_faults(record: ImageRecord, vocabulary: Vocabulary, geometry: bool = True) -> list[InputError]:
    """The first fault that each check finds in a record. `geometry` also looks for boxes in another convention."""
    faults: list[InputError] = []
    has_valid_size = min(record.size) >= 1 and record.width * record.height <= MAX_IMAGE_PIXELS
    if not has_valid_size:
        limits = f"the limits are 1 to {MAX_IMAGE_PIXELS:,} pixels"
        faults.append(InputError(f"its size is {record.width}x{record.height}; {limits}"))
    with _collecting(faults):
        parsing.check_box_count(len(record.boxes))
    with _collecting(faults):
        parsing.check_labels(record.labels, len(vocabulary.objects), "label", LabelZero)
    with _collecting(faults):
        parsing.check_box_rows(record.relations[:, :2], len(record.boxes), "relation")
    with _collecting(faults):
        parsing.check_labels(record.relations[:, 2], len(vocabulary.predicates), "predicate", PredicateZero)
    if geometry and has_valid_size:
        with _collecting(faults):
            parsing.check_boxes(record.boxes, record.width, record.height)
    if len(record.labels) != len(record.boxes):
        faults.append(InputError(f"has {len(record.boxes)} boxes but {len(record.labels)} labels"))
    return faults


def record_problems(record: ImageRecord, vocabulary: Vocabulary, geometry: bool = True) -> list[str]:
    """The messages of the `record_faults`."""
    return [str(fault) for fault in record_faults(record, vocabulary, geometry)]


def checked_record(
    place: str, read: Callable[[Any], ImageRecord], fields: Any, vocabulary: Vocabulary, on_problem: OnProblem
) -> ImageRecord | None:
    """A benchmark's record, as `read` makes it of the `fields`, or None if it has a problem. Its boxes are trusted."""
    try:
        record = read(fields)
        faults = record_faults(record, vocabulary, geometry=False)
    except InputError as error:
        faults = [error]
    for fault in faults:
        on_problem(Problem.of(place, fault))
    return None if faults else record


@contextmanager
def _collecting(faults: list[InputError]) -> Iterator[None]:
    """Add an InputError that is raised inside to `faults`, unless another check has said the same."""
    try:
        yield
    except InputError as error:
        if all(str(error) != str(fault) for fault in faults):
            faults.append(error)
