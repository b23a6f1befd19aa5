"""What a converter collects: annotations that still lack their images' files and sizes, and all that it leaves out."""

from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.data.readers.benchmarks import Annotations, clipped
from maskrcnn_benchmark.data.readers.images import Size
from maskrcnn_benchmark.data.readers.problems import OnProblem, Problem
from maskrcnn_benchmark.structures.annotations import ImageRecord, View
from maskrcnn_benchmark.structures.vocabulary import Vocabulary, checked_names, is_background, plain_name

Key = TypeVar("Key")


@dataclass
class Draft:
    """One image's annotations, as a reader collects them."""

    id: str
    name: str  # of its file, as the annotations give it; perhaps without the extension
    size: Size | None = None  # if the annotations give one
    boxes: list[Sequence[float]] = field(default_factory=list)  # x1, y1, x2, y2
    labels: list[int] = field(default_factory=list)  # one for each box, from 1
    relations: list[tuple[int, int, int]] = field(default_factory=list)  # subject row, object row, predicate
    rows: dict[Hashable, int] = field(default_factory=dict)  # each box's row, by the source's key for it
    file: str = ""  # once it is found among --images
    why_missing: str = ""  # if it was sought there in vain
    # The first. Such an image is set aside whole, since a part of it would be wrong ground truth.
    fault: InputError | None = None
    source: str = ""  # where the user finds it in a labelling tool, such as "task 12"
    view: View = View.UNSTATED  # the pixels that this tool shows, of a file with an EXIF orientation

    def row_of(self, key: Hashable, box: Sequence[float], label: int) -> int:
        """The box's row. It is added unless one with this key is there."""
        if key not in self.rows:
            self.rows[key] = len(self.boxes)
            self.boxes.append(box)
            self.labels.append(label)
        return self.rows[key]

    @contextmanager
    def noting_faults(self, place: str = "") -> Iterator[None]:
        """Make an InputError that is raised inside this image's fault, and let the reader go on."""
        try:
            yield
        except InputError as error:
            if self.fault is None:
                message = f"{place}: {error}" if place else str(error)
                self.fault = type(error)(message)


@dataclass
class Conversion:
    """One annotation file on its way to our format. Its reader collects `drafts`, which then become `records`."""

    vocabulary: Vocabulary
    drafts: list[Draft] = field(default_factory=list)
    in_fractions: bool = False  # the drafts' boxes are fractions of the image's width and height
    category_ids: Mapping[str, int] = field(default_factory=dict)  # the source's, unless they are our labels
    test_ids: frozenset[str] = frozenset()  # if the file holds training and test images together
    validation_ids: frozenset[str] = frozenset()  # if it also sets some apart for validation
    original_digests: dict[str, str] = field(default_factory=dict)  # by image id, where a copy was labelled
    remarks: Sequence[str] = ()  # for the user
    passed_over: dict[str, int] = field(default_factory=dict)  # how many, by what they are
    mask_fields: dict[str, dict[str, Any]] = field(default_factory=dict)  # by image id, as our format has them
    records: list[ImageRecord] = field(default_factory=list)
    faulty: list[Problem] = field(default_factory=list)  # images, and records that belong to no image
    missing: list[Problem] = field(default_factory=list)  # any number may be: people convert the part that they have
    unlabelled: list[Problem] = field(default_factory=list)  # images that nobody has annotated yet

    @classmethod
    def of_benchmark(cls, read: Callable[[OnProblem], Annotations], remarks: Sequence[str] = ()) -> "Conversion":
        faulty: list[Problem] = []
        found = read(faulty.append)
        drafts = [
            Draft(each.id, each.file, each.size, each.boxes.tolist(), each.labels.tolist(), each.relations.tolist())
            for each in map(clipped, found.records)
        ]
        objects = plain_names(found.vocabulary.objects, "object classes")
        names = Vocabulary(objects, plain_names(found.vocabulary.predicates, "predicate classes"))
        return cls(
            names, drafts, test_ids=found.test_ids, remarks=remarks, passed_over=found.passed_over, faulty=faulty
        )


def without_background(names: Mapping[Key, str], used: Container[Key], remarks: list[str]) -> dict[Key, str]:
    """The names by id, without one for the background. If the annotations have `used` its id, it is a real class."""
    kept = {}
    for position, (key, name) in enumerate(names.items()):
        # Amid other names, a plain word such as "none" is a class that this split happens to lack.
        is_amid_others = 0 < position < len(names) - 1 and str(key) != "0"
        if is_background(name) and key not in used and not (is_amid_others and name.isalpha()):
            remarks.append(f"{name!r} is the background, and is dropped from its list.")
        else:
            kept[key] = name
    return kept


def plain_names(names: Iterable[Any], kind: str) -> tuple[str, ...]:
    """Check a source's list of names, and rid them of what a reader cannot see."""
    return checked_names([plain_name(name) if isinstance(name, str) else name for name in names], kind)
