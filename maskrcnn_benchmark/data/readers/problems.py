"""What must hold for an image's annotations in every format, and how a reader reports that it does not."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from maskrcnn_benchmark.common import parsing
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.faults import LabelZero, PredicateZero
from maskrcnn_benchmark.common.limits import MAX_IMAGE_PIXELS
from maskrcnn_benchmark.common.progress import progress
from maskrcnn_benchmark.structures.annotations import ImageRecord, Split
from maskrcnn_benchmark.structures.vocabulary import Vocabulary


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


def record_problems(record: ImageRecord, vocabulary: Vocabulary) -> list[str]:
    """The messages of the `record_faults`."""
    return [str(fault) for fault in record_faults(record, vocabulary)]


def checked_records(
    images: Sequence[Any],
    id_key: str,
    read: Callable[[str, Any], ImageRecord],
    vocabulary: Vocabulary,
    on_problem: OnProblem,
    is_benchmark: bool = True,
) -> list[ImageRecord]:
    """What `read` makes of each image's id and fields, for the images that have no problem.

    A benchmark's boxes are trusted, and its ids need differ only among the images that it keeps.
    """
    records = []
    seen_ids = set()
    for position, image in enumerate(progress(images, "Reading annotations", len(images), "image")):
        place = f"image record {position}"
        faults = []
        try:
            image_id = parsing.image_id(parsing.required(image, id_key))
            place = f"image {image_id}"
            if image_id in seen_ids and not is_benchmark:
                faults.append(InputError("the id is given twice"))
            seen_ids.add(image_id)
            record = read(image_id, image)
            faults += record_faults(record, vocabulary, geometry=not is_benchmark)
        except InputError as error:
            faults.append(error)
        for fault in faults:
            on_problem(Problem.of(place, fault))
        if not faults:
            records.append(record)
    return records


@contextmanager
def _collecting(faults: list[InputError]) -> Iterator[None]:
    """Add an InputError that is raised inside to `faults`, unless another check has said the same."""
    try:
        yield
    except InputError as error:
        if all(str(error) != str(fault) for fault in faults):
            faults.append(error)
