"""VRD's own files (Lu et al., 2016). Ids count from 0, and a box is [ymin, ymax, xmin, xmax]."""

from pathlib import Path
from typing import Any

from maskrcnn_benchmark.common import parsing
from maskrcnn_benchmark.common.errors import InputError, blame, printable
from maskrcnn_benchmark.common.faults import LabelPastEnd, PredicatePastEnd
from maskrcnn_benchmark.common.files import read_json
from maskrcnn_benchmark.common.progress import progress
from maskrcnn_benchmark.data.convert.drafts import Draft, Drafts, without_extension
from maskrcnn_benchmark.structures.vocabulary import Vocabulary


def read_vrd(path: Path, classes: Path | None, predicates: Path | None) -> Drafts:
    """Read VRD's annotations, keeping repeated relations. The lists of names lie beside them unless given."""
    content = read_json(path)
    classes = classes or path.with_name("objects.json")
    predicates = predicates or path.with_name("predicates.json")
    object_names = read_json(classes)
    predicate_names = read_json(predicates)
    with blame(f"{classes} and {predicates}"):
        vocabulary = Vocabulary.from_lists(object_names, predicate_names)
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
                predicate = _label(relation, "predicate", vocabulary.predicates, PredicatePastEnd)
                draft.relations.append((subject, object_, predicate))
    remark = (
        "VRD's ids count from 0 and labels from 1, so each is renumbered, one higher; "
        "'category_ids' keeps the old ones for a detections file."
    )
    category_ids = {name: position for position, name in enumerate(vocabulary.objects)}
    return Drafts(vocabulary, drafts, remarks=[remark], category_ids=category_ids)


def _row(draft: Draft, end: Any, vocabulary: Vocabulary) -> int:
    """The draft's row for a relation's subject or object. Equal boxes of one class are one object."""
    [(y1, y2, x1, x2)] = parsing.numbers([parsing.required(end, "bbox")], "bbox", 4).tolist()
    label = _label(end, "category", vocabulary.objects, LabelPastEnd)
    return draft.row_of((label, x1, y1, x2, y2), (x1, y1, x2, y2), label)


def _label(entry: Any, key: str, names: tuple[str, ...], past_end_fault: type[InputError]) -> int:
    """Our label for the id under `key`, which counts from 0."""
    value = parsing.whole_number(parsing.required(entry, key), key)
    if 0 <= value < len(names):
        return value + 1
    message = f"{key} {value} is not between 0 and {len(names) - 1}"
    if value == len(names):
        raise past_end_fault(message)
    raise InputError(message)
