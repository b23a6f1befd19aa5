"""Scene graphs with names and no table of scores: a language model's answer, or an image of a data set.

Details:
    - The file is one object keyed by image id, or a list of records, or JSON Lines. A record's answer may be called
      `response`, `answer`, `output`, `prediction` or the like. Keep the ground truth out of those fields.
    - Other common keys are read too, such as `label`, `bbox_2d`, `relations`, `source` and `target`. Objects without
      ids count from 0.
    - A triplet may bring its own boxes, as `subject_box` and `object_box`, or as whole objects in place of the two ids.
    - One relation to an object that is not listed makes the whole answer malformed.
    - If the first 200 answers fit the true boxes much better with another `--box-scale` or `--box-order`, the command
      says so.
"""

import json
import pickle
import re
from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from maskrcnn_benchmark.common import parsing
from maskrcnn_benchmark.common.errors import InputError, printable
from maskrcnn_benchmark.evaluation.formats.output import AmbiguousAnswer, Layout, Output
from maskrcnn_benchmark.evaluation.matching import NOT_OFFERED
from maskrcnn_benchmark.structures.prediction import Prediction
from maskrcnn_benchmark.structures.vocabulary import Vocabulary, name_key

LAYOUT = (
    '{"objects": [{"id": "mug.1", "bbox": [x1, y1, x2, y2]}, ...], '
    '"relationships": [{"subject": "mug.1", "predicate": "on", "object": "desk.2"}, ...]}'
)

COUNTS_FROM_ONE = "a relationship refers to the object after the last, as if they counted from 1 and not from 0"

# The keys under which each thing may stand, in lower case and without gaps. The first that is there counts.
_WRAPPERS = (
    *("response", "answer", "output", "prediction", "completion", "generatedtext", "scenegraph", "graph", "result"),
    *("body", "choices", "message", "pred", "predict", "modeloutput", "generation"),
)
_TEXTS = ("content", "text")  # beside a graph, they may be its prompt
_NO_ANSWER = re.compile("prompt|question|instruction|input|messages|system|truth|gt|gold|label|target|ref|reason|think")
_OBJECTS = ("objects", "entities", "nodes", "instances")
_RELATIONS = ("relationships", "relations", "triplets", "triples", "edges")
_IDS = ("id", "objectid")
_NAMES = ("name", "label", "category", "class", "classname", "names", "object", "type")
_BOXES = ("bbox", "box", "bbox2d", "box2d", "boundingbox", "coordinates")
_MASKS = ("mask", "segmentation")
_PREDICATES = ("predicate", "relation", "relationship", "rel", "label", "type", "name")
_SCORES = ("score", "confidence")
_SUBJECT = ("subject", "subjectid", "sub", "subj", "source", "from", "head")
_OBJECT = ("object", "objectid", "obj", "target", "to", "tail")
_SUBJECT_BOXES, _OBJECT_BOXES = (tuple(word + box for word in end for box in _BOXES) for end in (_SUBJECT, _OBJECT))

_THOUGHTS = re.compile(r".*</think>", re.DOTALL)
_FENCED = re.compile(r"```[a-zA-Z]*\s*([{\[].*?)(?:```|\Z)", re.DOTALL)
_GRAPH_START = re.compile(r'\{\s*["\'}]|\[\s*[{\[\]]')
_NUMBERED = re.compile(r"(.*[^\W\d_]|.*\d(?=\.))[\s._#-]*\d+")  # such as mug.1 and mug_1
_DEEPEST = 8  # wrappers around an answer


def answer_in(content: Any, names: Vocabulary) -> Output:
    """The triplets of an answer, best first. A label or predicate that is a number counts through `names`."""
    answer = _unwrapped(content)
    graph = _Graph(names)
    if isinstance(answer, dict) and "boxes" in answer and _get(answer, _OBJECTS) is None:
        graph.add_image_of_data_set(answer)
    else:
        relations = answer if isinstance(answer, list) else _get(answer, _RELATIONS)
        if not isinstance(relations, list):
            raise InputError("has no list of 'relationships'")
        graph.add_objects(_get(answer, _OBJECTS) or [])
        for relation in _ranked(relations):
            graph.add_relation(relation)
    return graph.output()


def _unwrapped(content: Any) -> dict[str, Any] | list[Any]:
    """The graph inside a text, or inside the record of a request."""
    for _ in range(_DEEPEST):
        if isinstance(content, str):
            content = _json_in(content)
        elif isinstance(content, list) and len(content) == 1 and _is_wrapper(content[0]):
            content = content[0]
        elif isinstance(content, dict) and (key := _wrapping_key(content)):
            content = content[key]
        elif isinstance(content, dict | list):
            return content
    raise InputError("has no answer")


def _wrapping_key(content: dict[str, Any]) -> str | None:
    is_graph = "boxes" in content or _key_among(tuple(content), _RELATIONS)
    key = _key_among(tuple(content), _WRAPPERS if is_graph else _WRAPPERS + _TEXTS)
    if key is not None and not is_graph:
        _refuse_second_answer(content, key)
    return key


def _refuse_second_answer(record: dict[str, Any], key: str) -> None:
    """A log of an evaluation may have the true graph as its `answer`, beside the model's."""
    for other, value in record.items():
        if other == key or not isinstance(value, str | dict | list) or _NO_ANSWER.search(other.lower()):
            continue
        graph = _graph_in(value)
        could_be_answer = graph is not None or _key_among((other,), _WRAPPERS)
        if could_be_answer and graph != _graph_in(record[key]):
            raise AmbiguousAnswer(f"a record has both {key!r} and {other!r}; keep only the one that the model wrote")


def _graph_in(value: Any) -> Any:
    """The graph with relations that a field holds, if any."""
    with suppress(InputError):
        found = _unwrapped(value)
        relations = found if isinstance(found, list) else _get(found, _RELATIONS)
        if isinstance(relations, list) and (relations is not found or any(_get(each, _SUBJECT) for each in found)):
            return found
    return None


def _is_wrapper(item: Any) -> bool:
    """Whether the only item of a list is a whole answer, and not a triplet."""
    return isinstance(item, str) or (isinstance(item, dict) and _get(item, _SUBJECT) is None)


def _json_in(text: str) -> Any:
    """The JSON amid a model's words. Of several fenced blocks, the later ones add to the earlier or replace them."""
    if thoughts := _THOUGHTS.match(text):
        text = text[thoughts.end() :]
    if "<think>" in text:
        raise InputError("its text ends before its thoughts do")
    found: Any = None
    for block in _FENCED.findall(text) or [text]:
        start = _GRAPH_START.search(block)
        if start is None:
            continue
        try:
            value, _ = json.JSONDecoder().raw_decode(block, start.start())
        except (ValueError, RecursionError):
            raise InputError("its JSON is cut short or not valid") from None
        found = found | value if isinstance(found, dict) and isinstance(value, dict) else value
    if found is None:
        raise InputError(f"its text has no JSON: {text.strip()[:40]!r}")
    return found


def _get(item: Any, titles: tuple[str, ...]) -> Any:
    key = _key_among(tuple(item), titles) if isinstance(item, dict) else None
    return None if key is None else item[key]


@lru_cache(maxsize=1024)  # the items of a list have the same keys
def _key_among(keys: tuple[str, ...], titles: tuple[str, ...]) -> str | None:
    by_title = {name_key(key).replace(" ", ""): key for key in keys}
    return next((by_title[title] for title in titles if title in by_title), None)


@lru_cache(maxsize=256)
def _keys_of_relation(keys: tuple[str, ...]) -> list[str | None]:
    return [_key_among(keys, titles) for titles in (_SUBJECT, _PREDICATES, _OBJECT, _SUBJECT_BOXES, _OBJECT_BOXES)]


def _ranked(relations: list[Any]) -> list[Any]:
    """By score if all have one, and else as they are."""
    try:
        scores = [float(_get(relation, _SCORES)) for relation in relations]  # some models put numbers in quotes
    except (TypeError, ValueError, OverflowError):
        return relations
    return [relations[row] for row in np.argsort(-parsing.numbers(scores, "score"), kind="stable")]


class _Graph:
    """Collects an answer's objects and triplets."""

    def __init__(self, names: Vocabulary):
        self.names = names
        self.objects: list[str] = []
        self.boxes: list[Any] = []
        self.masks: list[Any] = []
        self.pairs: list[tuple[int, int]] = []
        self.predicates: list[str] = []
        self._rows: dict[Hashable, list[int]] = {}  # by what a relation may call an object
        self._row_of_box: dict[bytes, int] = {}  # by the name and the box that a relation has brought
        self._num_without_id = 0

    def add_image_of_data_set(self, image: dict[str, Any]) -> None:
        self.boxes = parsing.required_list(image, "boxes")
        self.objects = [self._class(label) for label in parsing.required_list(image, "labels")]
        self.masks = image.get("masks") or []
        relations = _get(image, _RELATIONS) or []
        if not isinstance(relations, list) or not all(isinstance(row, list) and len(row) == 3 for row in relations):
            raise InputError("beside 'boxes', each relation must be [subject, object, predicate]")
        self.pairs = [(subject, object_) for subject, object_, _ in relations]
        self.predicates = [_name(predicate, self.names.predicates) for _, _, predicate in relations]

    def add_objects(self, objects: Any) -> None:
        """Relations know an object by its id. Without one, they know it by its position or its name."""
        if isinstance(objects, dict):  # by id
            objects = [{"id": key} | (it if _get(it, _BOXES) else {"bbox": it}) for key, it in objects.items()]
        if not isinstance(objects, list):
            raise InputError("its 'objects' must be a list")
        for position, item in enumerate(objects):
            own_id, name = _get(item, _IDS), _get(item, _NAMES)
            self._num_without_id += own_id is None
            row = self._add(own_id if name is None else name, _get(item, _BOXES), _get(item, _MASKS))
            self._rows.setdefault(_reference(position if own_id is None else own_id), []).append(row)
            self._rows.setdefault(("name", _reference(self.objects[row] if name is None else name)), []).append(row)

    def add_relation(self, relation: Any) -> None:
        subject = predicate = object_ = subject_box = object_box = None
        if isinstance(relation, dict):
            subject, predicate, object_, subject_box, object_box = map(relation.get, _keys_of_relation(tuple(relation)))
        elif isinstance(relation, list) and len(relation) == 3:
            subject, predicate, object_ = relation
            if not isinstance(predicate, str) or (self._called(predicate) and not self._called(object_)):
                predicate, object_ = object_, predicate
        if subject is None or predicate is None or object_ is None:
            raise InputError(f"a relationship lacks its subject, predicate or object: {repr(relation)[:60]}")
        self.pairs.append((self._row_of(subject, subject_box), self._row_of(object_, object_box)))
        self.predicates.append(_name(predicate, self.names.predicates))

    def _row_of(self, end: Any, box: Any) -> int:
        """The row of a relation's end, which brings its own box or refers to a listed object."""
        mask = None
        if isinstance(end, dict):
            own_id, name, box, mask = (_get(end, titles) for titles in (_IDS, _NAMES, _BOXES, _MASKS))
            end = own_id if name is None or (box is None and own_id is not None) else name
        if box is not None:
            key = pickle.dumps((end, box))  # as text, the numbers would take a third of the time of scoring
            if key not in self._row_of_box:
                self._row_of_box[key] = self._add(end, box, mask)
            return self._row_of_box[key]
        rows = self._called(end)
        if not rows and self._num_without_id and _reference(end) == str(self._num_without_id):
            raise InputError(COUNTS_FROM_ONE)
        if not rows:
            raise InputError(f"a relationship refers to {repr(end)[:40]}, which is not among the objects with a box")
        if any(self.boxes[row] != self.boxes[rows[0]] for row in rows[1:]):
            raise InputError(f"a relationship refers to {end!r}, which {len(rows)} objects are called")
        return rows[0]

    def _called(self, reference: Any) -> list[int]:
        key = _reference(reference)
        return self._rows.get(key) or self._rows.get(("name", key), [])

    def _add(self, name: Any, box: Any, mask: Any) -> int:
        if name is None or box is None:
            raise InputError(f"object {len(self.objects)} has no {'name' if name is None else 'box'}")
        self.objects.append(self._class(name))
        self.boxes.append(_corners(box) if isinstance(box, dict) else box)
        self.masks.append(mask)
        return len(self.objects) - 1

    def _class(self, label: Any) -> str:
        name = _name(label[0] if isinstance(label, list) and label else label, self.names.objects)
        numbered = _NUMBERED.fullmatch(name) if name[-1].isdigit() else None
        return numbered[1] if numbered and name not in self.names.objects else name

    def output(self) -> Output:
        object_names, labels = _numbered(self.objects)
        predicate_names, predicates = _numbered(self.predicates)
        count = len(predicates)
        predicate_scores = np.full((count, 1 + len(predicate_names)), NOT_OFFERED)
        predicate_scores[:, 0] = 0
        predicate_scores[np.arange(count), predicates] = np.arange(count, 0, -1) / max(count, 1)
        boxes = parsing.corners(self.boxes, "bbox").astype(np.float64)
        pairs = parsing.whole_numbers(self.pairs, "relations", columns=2)
        prediction = Prediction(boxes, labels, np.ones(len(labels)), pairs, predicate_scores)
        return Output(prediction, Vocabulary(object_names, predicate_names), Layout.LIST, masks=self.masks)


def _reference(value: Any) -> str:
    return _key_of(str(value))


_key_of = lru_cache(maxsize=1 << 14)(name_key)


def _name(value: Any, listed: Sequence[str]) -> str:
    if isinstance(value, str) and value.strip():
        return value.strip()
    if type(value) is int and 1 <= value <= len(listed):
        return listed[value - 1]
    raise InputError(f"{repr(value)[:40]} is neither a name nor a label from 1 to {len(listed)}")


def _corners(box: dict[str, Any]) -> list[Any]:
    """Of a box whose numbers have names."""
    x, y = _get(box, ("x1", "xmin", "left", "x")), _get(box, ("y1", "ymin", "top", "y"))
    width, height = _get(box, ("w", "width")), _get(box, ("h", "height"))
    if width is None:
        return [x, y, _get(box, ("x2", "xmax", "right")), _get(box, ("y2", "ymax", "bottom"))]
    x, y, width, height = parsing.numbers([x, y, width, height], "bbox")
    return [x, y, x + width, y + height]


def _numbered(names: Sequence[str]) -> tuple[tuple[str, ...], np.ndarray]:
    """The distinct names, and each name's label among them."""
    label_of = {name: label for label, name in enumerate(dict.fromkeys(names), 1)}
    return tuple(map(printable, label_of)), np.array([label_of[name] for name in names], np.int64)
