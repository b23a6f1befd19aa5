"""From a name in DATASETS.TRAIN, .VAL or .TEST to annotations."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from maskrcnn_benchmark.common.errors import InputError, blame, first_few, suggestion
from maskrcnn_benchmark.data.readers import benchmarks
from maskrcnn_benchmark.data.readers.json_format import read_json_split
from maskrcnn_benchmark.data.readers.label_names import check_one_spelling
from maskrcnn_benchmark.data.readers.problems import OnProblem, refuse, split_of
from maskrcnn_benchmark.data.readers.visual_genome import read_visual_genome
from maskrcnn_benchmark.data.sources import GQA, OPEN_IMAGES, PSG, VISUAL_GENOME, Need, layout_of
from maskrcnn_benchmark.structures.annotations import Ragged, Split
from maskrcnn_benchmark.structures.vocabulary import Vocabulary, absent_names

logger = logging.getLogger(__name__)

_UNUSED_PREDICATE = "(none)"  # a detector's graphs have no pairs, but their table of scores needs a column
_FAMILIES = (*VISUAL_GENOME, *OPEN_IMAGES, GQA, PSG)
NAMES = tuple(f"{family}_{part}" for family in _FAMILIES for part in ("train", "val", "test"))


@dataclass(frozen=True)
class Catalog:
    """Reads data sets by name: a benchmark's split in `NAMES`, or the path of a JSON file."""

    root: Path  # DATASETS.ROOT
    num_val: int = benchmarks.VALIDATION_IMAGES  # of a benchmark that has none of its own
    keep_empty: bool = False  # for a detector: Visual Genome keeps images without relations, and JSON needs none
    overlap_only: bool = False  # in Visual Genome's training split
    opens_images: bool = True  # the job reads pixels
    held_out: tuple[str, ...] = ()  # for training: a set without class lists also gets the names that these use

    def read(self, name: str, on_problem: OnProblem = refuse) -> Split:
        if name not in NAMES:
            split = read_json_split(self.locate(name), on_problem)
            if self.keep_empty and not split.vocabulary.predicates:
                return split.without_relations((_UNUSED_PREDICATE,))
            return split
        family, _, part = name.rpartition("_")
        split = self._read_benchmark(name, family, part, on_problem)
        return replace(split, benchmark=family.removesuffix("_with_attribute"))

    def _read_benchmark(self, name: str, family: str, part: str, on_problem: OnProblem) -> Split:
        layout = layout_of(self.root, name)
        if family in VISUAL_GENOME:
            return read_visual_genome(
                name,
                layout,
                part,
                num_val=self.num_val,
                keep_empty=self.keep_empty,
                overlap_only=self.overlap_only,
                opens_images=self.opens_images,
                on_problem=on_problem,
            )
        if family in OPEN_IMAGES:
            path, names_file = layout.files
            return benchmarks.read_open_images(name, path, names_file, layout.images, on_problem)
        place = str(layout.annotations)
        if family == PSG:
            place += f", for {name}"
            annotations = benchmarks.read_psg(layout.annotations, on_problem)
            records = benchmarks.psg_part(annotations.records, annotations.test_ids, part, self.num_val)
        else:
            path, names_file = layout.files
            annotations = benchmarks.read_gqa(path, names_file, on_problem)
            records = annotations.records
            if part != "test":  # GQA-200's authors validate on test images, and we do not
                related = [record for record in records if len(record.relations)]
                records = benchmarks.part_of_training(related, part, self.num_val)
        with blame(place):
            return benchmarks.benchmark_split(name, annotations.vocabulary, records, layout.images, self.opens_images)

    def read_together(self, names: Sequence[str]) -> Split:
        """Several data sets as one, in the first one's vocabulary."""
        splits = [self.read(name) for name in names]
        split = splits[0]
        if len(splits) > 1:
            split = _joined(" + ".join(names), splits[0], splits[1:])
        if split.lists_objects and (split.lists_predicates or self.keep_empty):
            return split
        for other in self._readable_held_out():
            widened = with_names_of(split, other)
            unseen = absent_names(widened.vocabulary.objects, split.vocabulary.objects)
            unseen += absent_names(widened.vocabulary.predicates, split.vocabulary.predicates)
            if unseen:
                logger.warning(
                    f"{other.name} has names that {split.name} never uses, so the model gets them but cannot learn "
                    f"them: {first_few([repr(name) for name in unseen], 8)}"
                )
            split = widened
        return split

    def _readable_held_out(self) -> list[Split]:
        splits = []
        for name in dict.fromkeys(self.held_out):
            with suppress(InputError):  # a run that needs it reads it again, and stops there
                splits.append(self.read(name))
        return splits

    def has(self, name: str) -> bool:
        """Whether the annotations are on this machine."""
        return self.file_of(name).exists()

    def file_of(self, name: str) -> Path:
        """Where the annotations are, or would be."""
        if name in NAMES:
            return layout_of(self.root, name).annotations
        path = Path(name).expanduser()
        return path if path.exists() else self.root / name

    def parts(self, name: str) -> list[Need]:
        """The files of a data set, and a benchmark's folder of images if the job opens them."""
        if name not in NAMES:
            file = self.file_of(name)
            return [Need(file, "a data set", "" if file.suffix else suggestion(name, NAMES).strip())]
        layout = layout_of(self.root, name)
        images = {layout.images: layout.image_source} if self.opens_images else {}
        return [Need(path, layout.title, source) for path, source in (layout.files | images).items()]

    def locate(self, name: str) -> Path:
        """The file of this name. A relative path may start at the working directory or at the root."""
        path = Path(name).expanduser()
        found = [candidate for candidate in (path, self.root / path) if candidate.exists()]
        if not found:
            under_root = "" if path.is_absolute() else f", nor under DATASETS.ROOT ({self.root})"
            hint = "" if path.suffix else suggestion(name, NAMES)
            raise InputError(f"{name}: no such file{under_root}.{hint}")
        if not found[0].samefile(found[-1]):
            raise InputError(f"{name}: is both in the working directory and under {self.root}; give its full path")
        return found[0]


def with_names_of(split: Split, other: Split) -> Split:
    """`split`, with the names of `other` after its own wherever it has no list. Its labels stay the same."""
    objects = split.vocabulary.objects
    predicates = split.vocabulary.predicates
    with blame(f"{split.name} and {other.name}"):
        if not split.lists_objects:
            objects += tuple(absent_names(other.vocabulary.objects, objects))
            check_one_spelling(objects, "object_classes")
        if not split.lists_predicates:
            predicates += tuple(absent_names(other.vocabulary.predicates, predicates))
            check_one_spelling(predicates, "predicate_classes")
    return replace(split, vocabulary=Vocabulary(objects, predicates))


def _joined(name: str, first: Split, others: list[Split]) -> Split:
    for other in others:
        first = with_names_of(first, other)
    splits = [first, *(other.in_vocabulary(first.vocabulary, f"those of {first.name}") for other in others)]
    with blame(name):
        joined = split_of(name, first.vocabulary, [record for split in splits for record in split])
    stored_boxes = []
    for split in splits:
        boxes = split.stored_boxes or split.boxes
        stored_boxes += [boxes[image] for image in range(len(split))]
    return replace(
        joined,
        protocol=first.protocol,
        stored_boxes=Ragged.of(stored_boxes),
        frequency_needs_overlap=all(split.frequency_needs_overlap for split in splits),
        sizes_are_trusted=all(split.sizes_are_trusted for split in splits),
        lists_objects=first.lists_objects,
        lists_predicates=first.lists_predicates,
        category_ids=first.category_ids,
        benchmark=first.benchmark if all(split.benchmark == first.benchmark for split in splits) else "",
    )


def short_name(name: str) -> str:
    """The folder under inference/ that holds a data set's results."""
    return name if name in NAMES else Path(name).stem
