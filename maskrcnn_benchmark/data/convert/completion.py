"""Joining annotations with their images' files and sizes, and setting aside the images that cannot be used."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path, PureWindowsPath

import numpy as np

from maskrcnn_benchmark.common import parsing
from maskrcnn_benchmark.common.errors import InputError, blame, first_few
from maskrcnn_benchmark.common.progress import progress
from maskrcnn_benchmark.data.convert.drafts import Draft, Drafts, without_extension
from maskrcnn_benchmark.data.convert.sizes import Sizes
from maskrcnn_benchmark.data.image_checks import read_headers, report_animations
from maskrcnn_benchmark.data.readers.images import Header, Size, UnsettledOrientation, image_files, readable_extensions
from maskrcnn_benchmark.data.readers.json_format import read_annotations, split_from_json
from maskrcnn_benchmark.data.readers.problems import Problem, record_problems
from maskrcnn_benchmark.structures.annotations import ImageRecord, View
from maskrcnn_benchmark.structures.vocabulary import Vocabulary

_OTHER_CONVENTION = ("ends before it starts", "look like fractions", "far outside", "swapped")


@dataclass
class Conversion:
    vocabulary: Vocabulary
    category_ids: Mapping[str, int]
    records: list[ImageRecord] = field(default_factory=list)
    faulty: list[Problem] = field(default_factory=list)
    missing: list[Problem] = field(default_factory=list)  # any number may be: people convert the part that they have
    unsettled: list[str] = field(default_factory=list)  # images whose EXIF orientation needs an answer

    def set_aside(self, image: str, error: InputError) -> None:
        if isinstance(error, UnsettledOrientation):
            self.unsettled.append(image)
        else:
            self.faulty.append(Problem(f"image {image}", str(error)))

    def check(self) -> None:
        """Where many images have a fault, the file is being misread, and so are the images that look right."""
        if self.unsettled:
            raise InputError(
                f"image {first_few(self.unsettled)} has an EXIF orientation, so a viewer turns or mirrors it. "
                "Say which pixels the boxes are on with --annotated-as shown or stored, which sets 'annotated_as'"
            )
        faulty = len({problem.place for problem in self.faulty})
        total = faulty + len(self.records)
        misdrawn = [problem for problem in self.faulty if any(words in problem.cause for words in _OTHER_CONVENTION)]
        if len(misdrawn) >= max(10, total / 4):
            raise InputError(
                f"{len(misdrawn):,} of {total:,} images have boxes that do not fit. The first: {misdrawn[0]}"
            )
        if faulty > total / 2:
            raise InputError(f"{faulty:,} of {total:,} images have a fault. The first: {self.faulty[0]}")
        if not self.records:
            raise InputError(
                f"no image is left: {first_few(self.missing, 2, '; ')}" if self.missing else "has no images"
            )
        self._check_counting()

    def _check_counting(self) -> None:
        """In a file that counts one off, only the images that use the first or the last number show it."""
        labels = np.concatenate([record.labels for record in self.records])
        relations = np.concatenate([record.relations for record in self.records])
        last_label, last_predicate = len(self.vocabulary.objects), len(self.vocabulary.predicates)
        # The words of a fault, and whether the other images use the number at the other end of the range.
        other_end_is_used = {
            "label 0 is not": last_label in labels,
            "predicate 0 is not": last_predicate in relations[:, 2],
            f"category {last_label} is not": 1 in labels,
            f"predicate {last_predicate} is not": 1 in relations[:, 2],
            "points to box": 0 in relations[:, :2] or not len(relations),
        }
        for problem in self.faulty:
            if any(words in problem.cause and not is_used for words, is_used in other_end_is_used.items()):
                raise InputError(f"{problem}. The other images' numbers look one off too")


def from_drafts(path: Path, drafts: Drafts, folder: Path | None, sizes: Sizes, view: View) -> Conversion:
    conversion = Conversion(drafts.vocabulary, drafts.category_ids, faulty=list(drafts.strays))
    files = _find_files(drafts.images, folder) if folder else {}
    headers = dict(zip(files, read_headers(list(files.values()), decode=True), strict=True))
    report_animations(str(path), list(headers.values()))
    taken_ids = set()
    for number, draft in enumerate(progress(drafts.images, "Converting", len(drafts.images), "image")):
        try:
            if draft.fault:
                raise InputError(draft.fault)
            if folder and number not in files:
                conversion.missing.append(Problem(f"image {draft.name}", f"is not in {folder}"))
                continue
            size = draft.size or sizes.of(draft.name) or sizes.of(draft.id)
            annotated_as = view
            if folder:
                size, annotated_as = _settled(headers[number], view, size)
            if size is None:
                conversion.missing.append(Problem(f"image {draft.name}", "has no size; give --images or --sizes"))
                continue
            if draft.id in taken_ids:
                raise InputError(f"its id, {draft.id}, is given twice")
            record = replace(_record(draft, size, drafts), file=files.get(number, ""), annotated_as=annotated_as)
            taken_ids.add(draft.id)
            conversion.records.append(record)
        except InputError as error:
            conversion.set_aside(draft.name, error)
    with blame(path):
        conversion.check()
    return conversion


def from_json(path: Path, view: View) -> Conversion:
    """Our own format. If none of its image files is on this machine, all images are kept, unchecked."""
    content, faulty = read_annotations(path), list[Problem]()
    if view and isinstance(content, dict):
        if content.get("annotated_as") not in (None, view.value):
            raise InputError(f"{path}: says 'annotated_as': {content['annotated_as']!r}, against --annotated-as {view}")
        content["annotated_as"] = view.value
    try:
        split = split_from_json(content, path, faulty.append, measure=True)
    except InputError as error:
        raise InputError(f"{error}. The first problem: {faulty[0]}" if faulty else str(error)) from None
    conversion = Conversion(split.vocabulary, split.category_ids, faulty=faulty)
    files = split.file_names()
    if any(os.path.isfile(file) for file in files):
        headers = read_headers(files, decode=True)
        report_animations(str(path), headers)
        for record, header in zip(split, headers, strict=True):
            _add_checked(conversion, record, header)
    else:
        conversion.records = list(split)
    with blame(path):
        conversion.check()
    return conversion


def _add_checked(conversion: Conversion, record: ImageRecord, header: Header | InputError) -> None:
    if not record.file:
        conversion.records.append(record)
    elif not os.path.isfile(record.file):
        conversion.missing.append(Problem(f"image {record.id}", f"{record.file}: no such file"))
    else:
        try:
            _, annotated_as = _settled(header, record.annotated_as, record.size)
            conversion.records.append(replace(record, annotated_as=annotated_as))
        except InputError as error:
            conversion.set_aside(record.id, error)


def _settled(header: Header | InputError, stated: View, listed: Size | None) -> tuple[Size, View]:
    """An image's size, and its `annotated_as` if the file needs one."""
    if isinstance(header, InputError):
        raise header
    view = header.view_for(stated, listed)
    return header.size_in(view), View.UNSTATED if header.is_upright else view


def _record(draft: Draft, size: Size, drafts: Drafts) -> ImageRecord:
    boxes = np.array(draft.boxes, float).reshape(-1, 4)
    if drafts.in_fractions:
        boxes = np.minimum(boxes * (size * 2), np.array(size * 2) - 1).round(2)
    labels, relations = np.array(draft.labels, np.int64), np.array(draft.relations, np.int64).reshape(-1, 3)
    record = ImageRecord(draft.id, *size, parsing.corners(boxes, "bbox"), labels, relations)
    if problems := record_problems(record, drafts.vocabulary):
        raise InputError(problems[0])
    return record


def _find_files(drafts: list[Draft], folder: Path) -> dict[int, str]:
    """By position in `drafts`. A name may match without its extension."""
    by_stem: dict[str, list[Path]] = {}
    for path in image_files(folder):
        by_stem.setdefault(path.stem, []).append(path)
    files = {}
    for number, draft in enumerate(progress(drafts, "Finding image files", len(drafts), "image")):
        name = PureWindowsPath(draft.name)
        exact = [path for path in (folder / name.as_posix(), folder / name.name) if os.path.isfile(path)]
        alike = by_stem.get(without_extension(draft.name), [])
        readable = [path for path in alike if path.suffix.lower() in readable_extensions()]
        found = exact[:1] or readable or alike[:1]
        with draft.noting_faults():
            if len(found) > 1:
                raise InputError(f"could be {found[0]} or {found[1]}")
            if found:
                files[number] = str(found[0].absolute())
    return files
