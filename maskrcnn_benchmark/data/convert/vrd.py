"""VRD's own files (Lu et al., 2016). Ids count from 0, and a box is [ymin, ymax, xmin, xmax].

Details:
    - `objects.json` and `predicates.json` must lie beside the annotations, unless `--classes` and `--predicates` name
      other lists.
    - The numbers in those lists are the annotations' ids. A list without numbers counts from 0.
    - The annotations have no sizes, so give `--images` or `--sizes`. Repeated relations are kept.
"""

from collections import Counter
from pathlib import Path
from typing import Any

from maskrcnn_benchmark.common import parsing
from maskrcnn_benchmark.common.errors import InputError, blame, printable
from maskrcnn_benchmark.common.faults import LabelPastEnd, PredicatePastEnd
from maskrcnn_benchmark.common.file_names import stem
from maskrcnn_benchmark.common.files import read_json
from maskrcnn_benchmark.common.progress import progress
from maskrcnn_benchmark.data.convert.drafts import Conversion, Draft, plain_names, without_background
from maskrcnn_benchmark.data.readers.name_lists import read_numbered_names
from maskrcnn_benchmark.structures.vocabulary import Vocabulary, check_not_shifted

_Box = tuple[float, float, float, float]  # x1, y1, x2, y2
_End = tuple[int, _Box]  # a relation's subject or object: its category, and its box
_Relation = tuple[_End, _End, int]


def read_vrd(path: Path, classes: Path | None, predicates: Path | None) -> Conversion:
    """Read VRD's annotations, keeping repeated relations. The lists of names lie beside them unless given."""
    content = read_json(path)
    if not isinstance(content, dict):
        raise InputError(f"{path}: must map each file name to a list of relations")
    stems = Counter(map(stem, content))
    images: list[tuple[Draft, list[_Relation]]] = []
    for name in progress(sorted(content), "Reading annotations", len(content), "image"):
        file = parsing.file_path(name, "name")
        draft = Draft(printable(stem(name) if stems[stem(name)] == 1 else file), file)
        relations = []
        with draft.noting_faults():
            if not draft.id or not isinstance(content[name], list):
                raise InputError("the file must map each file name to a list of relations")
            relations = [_relation(entry) for entry in content[name]]
        images.append((draft, relations))

    all_relations = [relation for _, relations in images for relation in relations]
    used_categories = {category for subject, object_, _ in all_relations for category, _ in (subject, object_)}
    used_predicates = {predicate for _, _, predicate in all_relations}
    remarks: list[str] = []
    objects = _names(classes or path.with_name("objects.json"), "object classes", used_categories, remarks)
    predicates = predicates or path.with_name("predicates.json")
    predicate_names = _names(predicates, "predicate classes", used_predicates, remarks)
    label_of = {category: label for label, category in enumerate(objects, 1)}
    predicate_of = {predicate: label for label, predicate in enumerate(predicate_names, 1)}
    for draft, relations in images:
        with draft.noting_faults():
            for subject, object_, predicate in relations:
                rows = _row(draft, subject, label_of), _row(draft, object_, label_of)
                draft.relations.append((*rows, _label(predicate, "predicate", predicate_of, PredicatePastEnd)))

    if 0 in objects:
        remarks.append(
            "VRD's ids count from 0 and labels from 1, so each is renumbered, one higher; "
            "'category_ids' keeps the old ones for a detections file."
        )
    vocabulary = Vocabulary(tuple(objects.values()), tuple(predicate_names.values()))
    category_ids = {name: category for category, name in objects.items()}
    return Conversion(vocabulary, [draft for draft, _ in images], remarks=remarks, category_ids=category_ids)


def _relation(entry: Any) -> _Relation:
    predicate = parsing.whole_number(parsing.required(entry, "predicate"), "predicate")
    return _end(parsing.required(entry, "subject")), _end(parsing.required(entry, "object")), predicate


def _end(entry: Any) -> _End:
    [(y1, y2, x1, x2)] = parsing.numbers([parsing.required(entry, "bbox")], "bbox", 4).tolist()
    return parsing.whole_number(parsing.required(entry, "category"), "category"), (x1, y1, x2, y2)


def _names(path: Path, kind: str, used: set[int], remarks: list[str]) -> dict[int, str]:
    """The names by id, of which the annotations have `used` some."""
    names = read_numbered_names(path, kind)
    with blame(path):
        check_not_shifted(list(names.values()), [label for label, id_ in enumerate(names, 1) if id_ in used], kind)
        names = without_background(names, used, remarks)
        return dict(zip(names, plain_names(names.values(), kind), strict=True))


def _row(draft: Draft, end: _End, label_of: dict[int, int]) -> int:
    """The draft's row for a relation's subject or object. Equal boxes of one class are one object."""
    category, box = end
    return draft.row_of(end, box, _label(category, "category", label_of, LabelPastEnd))


def _label(id_: int, key: str, label_of: dict[int, int], past_end_fault: type[InputError]) -> int:
    if id_ in label_of:
        return label_of[id_]
    fault = past_end_fault if id_ == max(label_of) + 1 else InputError
    raise fault(f"{key} {id_} is not in its list, whose ids run from {min(label_of)} to {max(label_of)}")
