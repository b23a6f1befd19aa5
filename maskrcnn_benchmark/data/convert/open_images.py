"""Open Images' relation CSVs. Coordinates are fractions of the image, and `is` rows are attributes.

Details:
    - Give a CSV of relations. The two description files, `*class*.csv` and `*relationships-description.csv`, must lie
      beside it, unless `--classes` and `--predicates` name them.
    - The CSV has no sizes, so give `--images` or `--sizes`.
    - Rows with the predicate `is` describe attributes, and are left out.
"""

import re
from collections import Counter
from fnmatch import fnmatch
from pathlib import Path

from maskrcnn_benchmark.common.errors import InputError, blame
from maskrcnn_benchmark.common.progress import progress
from maskrcnn_benchmark.data.convert.drafts import Conversion, Draft
from maskrcnn_benchmark.data.readers.csv_tables import csv_rows, find_column, intact_id, named_columns, number
from maskrcnn_benchmark.data.readers.problems import Problem
from maskrcnn_benchmark.structures.vocabulary import Vocabulary, labels_in_any_spelling, name_key, plain_name

_BOX_COLUMNS = ("LabelName", "XMin", "YMin", "XMax", "YMax")
_SUBJECT_COLUMNS = [[f"{column}1"] for column in _BOX_COLUMNS]
_OBJECT_COLUMNS = [[f"{column}2"] for column in _BOX_COLUMNS]
_COLUMNS = [["ImageID"], ["RelationshipLabel", "RelationLabel"], *_SUBJECT_COLUMNS, *_OBJECT_COLUMNS]
_ATTRIBUTE = "is"
# Of the two columns of a description file, if it has a header.
_CODE_TITLES = ("LabelName", "RelationshipLabel", "MID", "code", "id", "label")
_NAME_TITLES = ("DisplayName", "name", "description", "class", "class name")


def read_open_images(path: Path, classes: Path | None, predicates: Path | None) -> Conversion:
    """Read a CSV of relations.

    The two description files give every split the same classes. Unless given, they are sought beside the CSV.
    """
    class_names = _descriptions(classes or _beside(path, "*class*.csv", "--classes"))
    predicate_file = predicates or _beside(path, "*relationships-description.csv", "--predicates")
    repeats = Counter(class_names.values())
    objects = [name if repeats[name] == 1 else f"{name} ({code})" for code, name in class_names.items()]
    predicate_names = [name for name in _descriptions(predicate_file) if name_key(name) != _ATTRIBUTE]
    vocabulary = Vocabulary.from_lists(objects, predicate_names)
    label_of = {code: label for label, code in enumerate(class_names, 1)}

    drafts: dict[str, Draft] = {}
    strays = []
    attributes = 0
    _, rows = named_columns(path, _COLUMNS)
    spellings = list({row.cells[1] for row in rows})
    predicate_of = dict(zip(spellings, labels_in_any_spelling(spellings, vocabulary.predicates).tolist(), strict=True))
    for row in progress(rows, "Reading annotations", len(rows), "line"):
        image_id, predicate, *box_cells = row.cells
        if predicate.casefold() == _ATTRIBUTE:
            attributes += 1
            continue
        if not image_id:
            strays.append(Problem(f"line {row.line}", "has no image id"))
            continue
        with blame(path), blame(f"line {row.line}"):  # a spreadsheet that rounds one id may have merged others
            draft = drafts.setdefault(intact_id(image_id), Draft(image_id, image_id))
        with draft.noting_faults(f"line {row.line}"):
            if row.fault:
                raise InputError(row.fault)
            if not predicate_of[predicate]:
                raise InputError(f"the relationship {predicate!r} is not in {predicate_file}")
            subject = _row(draft, box_cells[: len(_BOX_COLUMNS)], label_of)
            object_ = _row(draft, box_cells[len(_BOX_COLUMNS) :], label_of)
            draft.relations.append((subject, object_, predicate_of[predicate]))
    _check_leading_zeros(path, list(drafts))
    remarks = [f"Set aside {attributes:,} `is` rows, which are attributes."]
    passed_over = {"attributes": attributes}
    return Conversion(
        vocabulary, list(drafts.values()), in_fractions=True, remarks=remarks, passed_over=passed_over, faulty=strays
    )


def _check_leading_zeros(path: Path, ids: list[str]) -> None:
    """Refuse ids that have lost their leading zeros.

    Google's ids have 16 hexadecimal digits. Those that are much shorter are a user's own.
    """
    shortened = [image_id for image_id in ids if image_id.isdecimal() and 10 <= len(image_id) < 16]
    if shortened and any(re.fullmatch(r"[0-9a-f]{16}", image_id) for image_id in ids):
        raise InputError(f"{path}: the image id {shortened[0]} has lost its leading zeros, as happens in a spreadsheet")


def _row(draft: Draft, cells: list[str], label_of: dict[str, int]) -> int:
    """The draft's row for the box in these `_BOX_COLUMNS`."""
    code, *coordinates = cells
    box = tuple(round(number(text), 6) for text in coordinates)
    if code not in label_of:
        raise InputError(f"the class {code!r} is not in the file of --classes")
    if min(box) < 0 or max(box) > 1:
        raise InputError(f"coordinates are fractions between 0 and 1, not {', '.join(coordinates)}")
    return draft.row_of((code, box), box, label_of[code])


def _beside(path: Path, pattern: str, option: str) -> Path:
    found = [file for file in path.parent.glob("[!.~]*") if fnmatch(file.name.lower(), pattern)]
    if len(found) != 1:
        raise InputError(f"{path}: has {len(found)} files like {pattern} beside it; name the one with {option}")
    return found[0]


def _descriptions(path: Path) -> dict[str, str]:
    """The name of each code in a description file."""
    rows = list(csv_rows(path))
    first_cells = rows[0][1] if rows else []
    header = []
    columns = [0, 1]
    titled = [find_column(first_cells, titles) for titles in (_CODE_TITLES, _NAME_TITLES)]
    if None not in titled:
        header = first_cells
        columns = [column for column in titled if column is not None]
    described: dict[str, str] = {}
    for line, cells in rows:
        if cells == header or cells[0] == "LabelName":
            continue
        pair = [plain_name(cells[column]) if column < len(cells) else "" for column in columns]
        if not all(pair) or any(cells[len(first_cells) :]):
            raise InputError(f"{path}: line {line} must be a label and its name")
        code, name = pair
        if described.setdefault(code, name) != name:
            raise InputError(f"{path}: line {line} gives {code} a second name")
    return described
