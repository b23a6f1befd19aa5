"""What must hold for an image's annotations in every format, and how a reader reports that it does not."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from maskrcnn_benchmark.common import parsing
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.limits import MAX_IMAGE_PIXELS
from maskrcnn_benchmark.structures.annotations import ImageRecord, Split
from maskrcnn_benchmark.structures.vocabulary import Vocabulary


@dataclass(frozen=True)
class Problem:
    place: str  # such as "image 17"
    cause: str

    def __str__(self) -> str:
        return f"{self.place}: {self.cause}"


# A reader calls this for each problem. If it returns, the reader goes on without that image.
OnProblem = Callable[[Problem], None]


def refuse(problem: Problem) -> None:
    raise InputError(str(problem))


def split_of(name: str, vocabulary: Vocabulary, records: list[ImageRecord]) -> Split:
    if not records:
        raise InputError("has no images")
    [(image_id, count)] = Counter(record.id for record in records).most_common(1)
    if count > 1:
        raise InputError(f"the image id {image_id} is given {count} times")
    return Split.of(name, vocabulary, records)


def record_problems(record: ImageRecord, vocabulary: Vocabulary, geometry: bool = True) -> list[str]:
    """The first of each kind. `geometry` also looks for boxes in another convention."""
    problems = []
    checks: list[Callable[[], None]] = [
        lambda: parsing.check_box_count(len(record.boxes)),
        lambda: parsing.check_labels(record.labels, len(vocabulary.objects), "label"),
        lambda: parsing.check_box_rows(record.relations[:, :2], len(record.boxes), "relation"),
        lambda: parsing.check_labels(record.relations[:, 2], len(vocabulary.predicates), "predicate"),
    ]
    if min(record.size) < 1 or record.width * record.height > MAX_IMAGE_PIXELS:
        problems.append(f"its size is {record.width}x{record.height}; the limits are 1 to {MAX_IMAGE_PIXELS:,} pixels")
    elif geometry:
        checks.append(lambda: parsing.check_boxes(record.boxes, *record.size))
    for check in checks:
        try:
            check()
        except InputError as error:
            problems.append(str(error))
    if len(record.labels) != len(record.boxes):
        problems.append(f"has {len(record.boxes)} boxes but {len(record.labels)} labels")
    return list(dict.fromkeys(problems))
