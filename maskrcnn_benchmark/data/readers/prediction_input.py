"""The input of `sgg predict`. Nothing is asked of it that the model does not use."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from maskrcnn_benchmark.common import parsing
from maskrcnn_benchmark.common.errors import InputError, blame, printable
from maskrcnn_benchmark.common.progress import progress
from maskrcnn_benchmark.data.readers.images import read_photograph
from maskrcnn_benchmark.data.readers.json_format import read_annotations, refuse_misspelt, split_from_json
from maskrcnn_benchmark.structures.annotations import ImageRecord, Split, Task, View
from maskrcnn_benchmark.structures.vocabulary import Vocabulary, checked_names

logger = logging.getLogger(__name__)


def photograph_records(files: Sequence[Path], ids: Sequence[str], view: View) -> tuple[list[ImageRecord], list[str]]:
    """Records without annotations for the files that can be read, and a message for each that cannot."""
    records = []
    failures = []
    for file, image_id in progress(zip(files, ids, strict=True), "Reading", len(files), "image"):
        try:
            size = read_photograph(file, view).size
        except InputError as error:
            failures.append(str(error))
            continue
        records.append(ImageRecord.without_annotations(printable(image_id), size, str(file), view))
    return records, failures


@dataclass(frozen=True)
class JsonInput:
    """A file in our data set format, in which whatever the model does not read may be absent."""

    path: Path
    content: dict[str, Any]
    lists: Vocabulary  # a list that the file lacks is empty

    @classmethod
    def read(cls, path: Path) -> "JsonInput":
        content = read_annotations(path)
        with blame(path):
            parsing.required_list(content, "images")
            lists = Vocabulary(_listed(content, "object_classes"), _listed(content, "predicate_classes"))
        return cls(path, content, lists)

    @property
    def has_boxes(self) -> bool:
        return any(isinstance(image, dict) and image.get("boxes") for image in self.content["images"])

    def split(self, model: Vocabulary, task: Task) -> Split:
        """What `task` reads of each image, numbered as the model's classes are."""
        content = self.content | {"predicate_classes": list(model.predicates)}
        with blame(self.path):
            content["images"] = [self._needed_fields(image, task) for image in content["images"]]
        has_named_labels = task is Task.PREDCLS and self._has_labels(str)
        if not self.lists.objects and not has_named_labels:
            content["object_classes"] = list(model.objects)
            if task is Task.PREDCLS and self._has_labels(int | float):
                logger.warning(f"{self.path} has no 'object_classes', so its labels count as those of classes.json")
        split = split_from_json(content, self.path, measure=True)
        if task is not Task.PREDCLS:
            return replace(split, vocabulary=model)
        # As for a file without a list, only the names in use must be the model's.
        return replace(split, lists_objects=False).in_vocabulary(model)

    def _has_labels(self, label_type: Any) -> bool:
        """Whether any image has a label of this type."""
        for image in self.content["images"]:
            labels = image.get("labels") if isinstance(image, dict) else None
            if isinstance(labels, list) and any(isinstance(label, label_type) for label in labels):
                return True
        return False

    def _needed_fields(self, image: Any, task: Task) -> Any:
        if not isinstance(image, dict):
            return image
        needed = {key: image[key] for key in ("id", "file", "width", "height", "annotated_as") if key in image}
        boxes = image.get("boxes")
        if task.boxes_given:
            with blame(f"image {printable(str(image.get('id')))}"):
                refuse_misspelt(image, ("boxes", "labels") if task is Task.PREDCLS else ("boxes",))
            needed["boxes"] = boxes
            if task is Task.PREDCLS:
                needed["labels"] = image.get("labels")
            elif isinstance(boxes, list):
                needed["labels"] = [1] * len(boxes)  # never read, but a record has one for each box
        if not boxes and "width" not in image and not self.content.get("annotated_as"):
            needed.setdefault("annotated_as", View.SHOWN.value)  # it is a bare photograph
        return needed


def _listed(content: dict[str, Any], key: str) -> tuple[str, ...]:
    if content.get(key) in (None, []):
        return ()
    return checked_names(content[key], key.replace("_", " "))
