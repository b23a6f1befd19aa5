"""VRD's own files (Lu et al., 2016). Ids count from 0, and a box is [ymin, ymax, xmin, xmax]."""

from pathlib import Path
from typing import Any

from maskrcnn_benchmark.data.convert.drafts import Draft, Drafts, without_extension
from maskrcnn_benchmark.structures import parsing
from maskrcnn_benchmark.structures.errors import InputError, blame
from maskrcnn_benchmark.structures.files import read_json
from maskrcnn_benchmark.structures.vocabulary import Vocabulary


def read_vrd(path: Path, classes: Path | None, predicates: Path | None) -> Drafts:
    """The two lists of names lie beside the annotations unless given. Repeated relations are kept."""
    content = read_json(path)
    lists = classes or path.with_name("objects.json"), predicates or path.with_name("predicates.json")
    names = [read_json(file) for file in lists]
    with blame(" and ".join(map(str, lists))):
        vocabulary = Vocabulary.from_lists(*names)
    if not isinstance(content, dict) or not all(isinstance(own, list) for own in content.values()):
        raise InputError(f"{path}: must map each file name to a list of relations")
    drafts = []
    for name, relations in sorted(content.items()):
        draft = Draft(without_extension(name), name)
        with blame(path), blame(f"image {name}"):
            for relation in relations:
                subject, object_ = (
                    _row(draft, parsing.required(relation, end), vocabulary) for end in ("subject", "object")
                )
                draft.relations.append((subject, object_, _label(relation, "predicate", vocabulary.predicates)))
        drafts.append(draft)
    return Drafts(vocabulary, drafts)


def _row(draft: Draft, end: Any, vocabulary: Vocabulary) -> int:
    [(y1, y2, x1, x2)] = parsing.numbers([parsing.required(end, "bbox")], "bbox", 4).tolist()
    label = _label(end, "category", vocabulary.objects)
    return draft.row_of((label, x1, y1, x2, y2), (x1, y1, x2, y2), label)


def _label(entry: Any, key: str, names: tuple[str, ...]) -> int:
    [value] = parsing.whole_numbers([parsing.required(entry, key)], key).tolist()
    if not 0 <= value < len(names):
        raise InputError(f"{key} {value} is not between 0 and {len(names) - 1}")
    return value + 1
