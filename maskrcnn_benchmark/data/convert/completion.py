"""Joining annotations with their images' files and sizes, and setting aside the images that cannot be used."""

import os
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from maskrcnn_benchmark.common import faults, parsing
from maskrcnn_benchmark.common.errors import InputError, blame, first_few
from maskrcnn_benchmark.common.progress import progress
from maskrcnn_benchmark.data.convert.drafts import Conversion, Draft
from maskrcnn_benchmark.data.convert.image_search import find_files
from maskrcnn_benchmark.data.convert.sizes import Sizes
from maskrcnn_benchmark.data.image_checks import noted_headers
from maskrcnn_benchmark.data.readers.images import Header, Size, UnsettledOrientation
from maskrcnn_benchmark.data.readers.json_format import check_lists, mask_fields_in, read_annotations, split_from_json
from maskrcnn_benchmark.data.readers.problems import Problem, record_faults
from maskrcnn_benchmark.structures.annotations import ImageRecord, View


def from_drafts(path: Path, conversion: Conversion, folder: Path | None, sizes: Sizes, view: View) -> Conversion:
    """Complete another format's annotations with the image files in `folder`, or with `sizes`."""
    drafts = conversion.drafts
    conversion.passed_over["image files without annotations"] = find_files(drafts, folder) if folder else 0
    conversion.passed_over["sizes without an image id"] = sizes.unnamed
    files = [draft.file for draft in drafts if draft.file]
    headers = dict(zip(files, noted_headers(str(path), files, decode=True), strict=True))
    taken_ids = set()
    name_counts = Counter(draft.name for draft in drafts)
    size_keys = sizes.keys_of(drafts)
    for number, draft in enumerate(progress(drafts, "Converting", len(drafts), "image")):
        place = f"image {draft.name} ({draft.source})" if draft.source else f"image {draft.name}"
        try:
            if draft.fault is not None:
                raise draft.fault
            if draft.why_missing:
                conversion.missing.append(Problem(place, draft.why_missing))
                continue
            size = draft.size or sizes.under(size_keys[number])
            annotated_as = view
            if folder:
                size, annotated_as = _settled(headers[draft.file], view or draft.view, size)
            if size is None:
                cause = (
                    "has no size of its own in --sizes" if sizes.entries else "has no size; give --images or --sizes"
                )
                conversion.missing.append(Problem(place, cause))
                continue
            if draft.id in taken_ids:
                raise InputError(f"its id, {draft.id}, is given twice")
            record = replace(_record(draft, size, conversion), file=draft.file, annotated_as=annotated_as)
            taken_ids.add(draft.id)
            conversion.records.append(record)
        except InputError as error:
            if name_counts[draft.name] > 1 and not draft.source:
                place += f" (id {draft.id})"
            conversion.faulty.append(Problem.of(place, error))
    with blame(path):
        _check(conversion)
    return conversion


def from_json(path: Path, view: View) -> Conversion:
    """Check a file in our own format. If none of its image files is on this machine, those are not checked.

    Details:
        - Give a file in our own format, docs/datasets.md#the-format, to split it or to set its faulty images aside.
        - The output gains the two lists of names. An image without a size gets the size of its file.
    """
    content = read_annotations(path)
    faulty: list[Problem] = []
    if view and isinstance(content, dict):
        if content.get("annotated_as") not in (None, view.value):
            raise InputError(f"{path}: says 'annotated_as': {content['annotated_as']!r}, against --annotated-as {view}")
        content["annotated_as"] = view.value
    try:
        split = split_from_json(content, path, faulty.append, measure=True)
    except InputError as error:
        if faulty:
            raise InputError(f"{error}. The first problem: {faulty[0]}") from None
        raise
    check_lists(content, path)
    conversion = Conversion(split.vocabulary, category_ids=split.category_ids, faulty=faulty)
    conversion.mask_fields = mask_fields_in(content)
    files = split.file_names()
    if any(os.path.isfile(file) for file in files):
        for record, header in zip(split, noted_headers(str(path), files, decode=True), strict=True):
            _add_checked(conversion, record, header)
    else:
        conversion.records = list(split)
    with blame(path):
        _check(conversion)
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
            conversion.faulty.append(Problem.of(f"image {record.id}", error))


def _settled(header: Header | InputError, stated: View, listed: Size | None) -> tuple[Size, View]:
    """An image's size, and its `annotated_as` if the file needs one."""
    if isinstance(header, InputError):
        raise faults.DamagedFile(str(header))
    view = header.view_for(stated, listed)
    annotated_as = View.UNSTATED if header.is_upright else view
    return header.size_in(view), annotated_as


def _record(draft: Draft, size: Size, conversion: Conversion) -> ImageRecord:
    """The draft's record, in pixels. Raises its first fault."""
    width, height = size
    boxes = np.array(draft.boxes, float).reshape(-1, 4)
    if conversion.in_fractions:
        scale = np.array([width, height, width, height])
        boxes = np.minimum(boxes * scale, scale - 1).round(2)
    labels = np.array(draft.labels, np.int64)
    relations = np.array(draft.relations, np.int64).reshape(-1, 3)
    record = ImageRecord(draft.id, width, height, parsing.corners(boxes, "bbox"), labels, relations)
    if found := record_faults(record, conversion.vocabulary):
        raise found[0]
    return record


def _check(conversion: Conversion) -> None:
    """Refuse the whole file if it seems to be misread.

    Where many images have a fault, those that look right are wrong too.
    """
    if unsettled := [problem for problem in conversion.faulty if problem.kind is UnsettledOrientation]:
        images = first_few([problem.place.removeprefix("image ") for problem in unsettled])
        raise InputError(
            f"image {images} has an EXIF orientation, so a viewer turns or mirrors it. "
            "Say which pixels the boxes are on with --annotated-as shown or stored, which sets 'annotated_as'"
        )
    misread = [problem for problem in conversion.faulty if problem.kind is not faults.DamagedFile]
    faulty = len({problem.place for problem in misread})
    total = len({problem.place for problem in conversion.faulty}) + len(conversion.records)
    misdrawn = [problem for problem in conversion.faulty if problem.kind is faults.MisfitBoxes]
    if len(misdrawn) >= max(10, total / 4):
        raise InputError(f"{len(misdrawn):,} of {total:,} images have boxes that do not fit. The first: {misdrawn[0]}")
    if faulty > total / 2:
        raise InputError(f"{faulty:,} of {total:,} images have a fault. The first: {misread[0]}")
    if not conversion.records and (left_out := conversion.faulty + conversion.missing + conversion.unlabelled):
        raise InputError(f"no image is left: {first_few(left_out, 2, '; ')}")
    if not conversion.records:
        raise InputError("has no images")
    _check_counting(conversion)


def _check_counting(conversion: Conversion) -> None:
    """Refuse a file whose numbers are all one off.

    Only the images that use a number at one end of the range show it, and no image uses the other end.
    """
    labels = np.concatenate([record.labels for record in conversion.records])
    relations = np.concatenate([record.relations for record in conversion.records])
    box_rows = relations[:, :2]
    predicates = relations[:, 2]
    other_end_is_unused: dict[type[InputError], bool] = {
        faults.LabelZero: len(conversion.vocabulary.objects) not in labels,
        faults.PredicateZero: len(conversion.vocabulary.predicates) not in predicates,
        faults.LabelPastEnd: 1 not in labels,
        faults.PredicatePastEnd: 1 not in predicates,
        faults.NoSuchBox: len(relations) > 0 and 0 not in box_rows,
    }
    for problem in conversion.faulty:
        if other_end_is_unused.get(problem.kind, False):
            raise InputError(f"{problem}. The other images' numbers look one off too")
