"""VRD's own files (Lu et al., 2016). Ids count from 0, and a box is [ymin, ymax, xmin, xmax]."""

from pathlib import Path
from typing import Any

from maskrcnn_benchmark.common import parsing
from maskrcnn_benchmark.common.errors import InputError, blame, printable
from maskrcnn_benchmark.common.files import read_json
from maskrcnn_benchmark.common.progress import progress
from maskrcnn_benchmark.data.convert.drafts import Draft, Drafts, without_extension
from maskrcnn_benchmark.structures.vocabulary import Vocabulary


def read_vrd(path: Path, classes: Path | None, predicates: Path | None) -> Drafts:
    """The two lists of names lie beside the annotations unless given. Repeated relations are kept."""
    content = read_json(path)
    lists = classes or path.with_name("objects.json"), predicates or path.with_name("predicates.json")
    names = [read_json(file) for file in lists]
    with blame(" and ".join(map(str, lists))):
        vocabulary = Vocabulary.from_lists(*names)
    if not isinstance(content, dict):
        raise InputError(f"{path}: must map each file name to a list of relations")
    drafts = []
    for name in progress(sorted(content), "Reading annotations", len(content), "image"):
        draft = Draft(printable(without_extension(name)), parsing.file_path(name, "name"))
        drafts.append(draft)
        with draft.noting_faults():
            if not draft.id or not isinstance(content[name], list):
                raise InputError("the file must map each file name to a list of relations")
            for relation in content[name]:
                subject = _row(draft, parsing.required(relation, "subject"), vocabulary)
                object_ = _row(draft, parsing.required(relation, "object"), vocabulary)
                draft.relations.append((subject, object_, _label(relation, "predicate", vocabulary.predicates)))
    remark = (
        "VRD's ids count from 0 and labels from 1, so each is renumbered, one higher; "
        "'category_ids' keeps the old ones for a detections file."
    )
    category_ids = {name: position for position, name in enumerate(vocabulary.objects)}
    return Drafts(vocabulary, drafts, remarks=[remark], category_ids=category_ids)


def _row(draft: Draft, end: Any, vocabulary: Vocabulary) -> int:
    [(y1, y2, x1, x2)] = parsing.numbers([parsing.required(end, "bbox")], "bbox", 4).tolist()
    label = _label(end, "category", vocabulary.objects)
    return draft.row_of((label, x1, y1, x2, y2), (x1, y1, x2, y2), label)


def _label(entry: Any, key: str, names: tuple[str, ...]) -> int:
    value = parsing.whole_number(parsing.required(entry, key), key)
    if not 0 <= value < len(names):
        raise InputError(f"{key} {value} is not between 0 and {len(names) - 1}")
    return value + 1
