"""The input of `sgg predict`. Nothing is asked of it that the model does not use.

Details:
    - Each image needs an `id`. A model that reads pixels also needs its `file`. To skip the detector, add `boxes` for
      an SGCls model, or `boxes` and `labels` for any two-stage model.
    - `width` and `height` may be left out if the image has a `file`.
    - Given labels are kept, and the output's `task` is then `predcls`. An SGDet model still finds the objects of an
      image without the field `boxes`.
    - The file's lists of names are the names to predict, unless you give `--classes` or `--predicates`. Without a list,
      a label is a name, or a number in the output's `classes.json`.
    - A model that was trained on another detector's boxes needs such a file in `DATASETS.DETECTIONS`. Its image ids are
      the JSON file's ids, or the paths from the input folder.
"""

import logging
import os
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from maskrcnn_benchmark.common import parsing
from maskrcnn_benchmark.common.errors import InputError, blame, printable
from maskrcnn_benchmark.common.progress import progress
from maskrcnn_benchmark.data.image_checks import read_headers
from maskrcnn_benchmark.data.readers.images import read_photograph
from maskrcnn_benchmark.data.readers.json_format import check_lists, read_annotations, refuse_misspelt, split_from_json
from maskrcnn_benchmark.structures.annotations import ImageRecord, Split, Task, View
from maskrcnn_benchmark.structures.vocabulary import (
    Vocabulary,
    check_names_known,
    checked_names,
    labels_in_any_spelling,
    plain_name,
)

logger = logging.getLogger(__name__)


def listed_path(text: str, folder: Path) -> str:
    """A listed path from `folder`, with its accents encoded as on this disk. macOS has its own way of doing so."""
    path = parsing.file_path(text, "file")
    spellings = (path, unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path))
    return next((spelling for spelling in spellings if os.path.exists(folder / spelling)), path)


def photograph_records(files: Mapping[str, Path], view: View) -> tuple[list[ImageRecord], list[str]]:
    """Records without annotations for the files, by id, that can be read, and a message for each that cannot."""
    records = []
    failures = []
    for image_id, file in progress(files.items(), "Reading", len(files), "image"):
        try:
            size = read_photograph(file, view).size
        except InputError as error:
            failures.append(str(error))
            continue
        records.append(ImageRecord.without_annotations(image_id, size, str(file), view))
    return records, failures


@dataclass(frozen=True)
class JsonInput:
    """A file in our data set format, in which whatever the model does not read may be absent."""

    path: Path
    content: dict[str, Any]
    lists: Vocabulary  # a list that the file lacks is empty

    @classmethod
    def read(cls, path: Path) -> "JsonInput | None":
        """None for any other kind of input."""
        if path.suffix.lower() != ".json" or path.is_dir():
            return None
        content = read_annotations(path)
        with blame(path):
            for image in parsing.required_list(content, "images"):
                if isinstance(image, dict) and isinstance(image.get("file"), str):
                    image["file"] = listed_path(image["file"], path.parent)
            lists = Vocabulary(_listed(content, "object_classes"), _listed(content, "predicate_classes"))
        return cls(path, content, lists)

    def has(self, field: str) -> bool:
        """Whether any image has some of these, such as boxes."""
        return any(isinstance(image, dict) and image.get(field) for image in self.content["images"])

    @property
    def rows_with_boxes(self) -> list[int]:
        """The images that say which boxes they have, even if that is none."""
        images = self.content["images"]
        return [row for row, image in enumerate(images) if isinstance(image, dict) and image.get("boxes") is not None]

    def task_read(self, task: Task) -> Task:
        """The task whose fields a model of `task` reads: PredCls if given boxes and labels stand in for its own.

        In a file with relations they are the answers of a test, which the model must not see.
        """
        stand_in = task is not Task.DETECTION and self.has("boxes") and self.has("labels") and not self.has("relations")
        return Task.PREDCLS if stand_in else task

    def warn_of_unused_boxes(self, task: Task) -> None:
        """`task` is the one whose fields are read."""
        if task is Task.PREDCLS:
            return
        if not self.has("boxes"):
            if task is Task.SGDET:
                self._warn_of_misspelt_boxes()
        elif task is Task.DETECTION:
            logger.warning(f"{self.path}: its boxes are not used, since the model is a detector")
        elif self.has("relations"):
            found = "labels" if task is Task.SGCLS else "boxes and labels"
            logger.warning(
                f"{self.path} has relations, so it is a test: the model finds its own {found}. "
                "To keep the given ones, leave out 'relations'"
            )
        elif task is Task.SGDET:
            logger.warning(f"{self.path}: its boxes are not used. To keep them, give their 'labels' too")

    def _warn_of_misspelt_boxes(self) -> None:
        try:
            for image in self.content["images"]:
                if isinstance(image, dict):
                    refuse_misspelt(image, ("boxes",))
        except InputError as error:
            logger.warning(f"{self.path}: no boxes are taken from it. An image {error}")

    def names_beyond(self, known: Sequence[str]) -> list[str]:
        """The labels, sorted, that are neither numbers nor any spelling of a `known` name."""
        texts = sorted({plain_name(label) for label in self._labels() if isinstance(label, str)})
        names = [text for text in texts if text and not text.isdecimal()]
        return [name for name, label in zip(names, labels_in_any_spelling(names, known), strict=True) if label == 0]

    def without_unreadable(self, needs_pixels: bool) -> tuple["JsonInput", list[str]]:
        """The same without the images whose file is needed and cannot be opened, and a message for each of those."""
        images = self.content["images"]
        files = {}
        for row, image in enumerate(images):
            file = image.get("file") if isinstance(image, dict) else None
            if file and isinstance(file, str) and (needs_pixels or image.get("width") is None):
                files[row] = str(self.path.absolute().parent / file)
        headers = dict(zip(files, read_headers(list(files.values())), strict=True))
        failures = {row: str(header) for row, header in headers.items() if isinstance(header, InputError)}
        readable = [image for row, image in enumerate(images) if row not in failures]
        return replace(self, content=self.content | {"images": readable}), list(failures.values())

    def split(self, model: Vocabulary, output: Vocabulary, task: Task) -> Split:
        """What `task` reads of each image, numbered as the model's classes are.

        In a file without a list of classes, labels count as those of the `output`.
        """
        content = self.content | {"predicate_classes": list(model.predicates)}
        with blame(self.path):
            content["images"] = [self._needed_fields(image, task) for image in content["images"]]
        if not self.lists.objects:
            content["object_classes"] = list(output.objects)
            if task is Task.PREDCLS:
                self._check_unlisted_labels(output.objects)
        split = split_from_json(content, self.path, measure=True)
        if task is not Task.PREDCLS:
            return replace(split, vocabulary=model)
        if self.lists.objects:
            check_lists(content, self.path)
        # As for a file without a list, only the names in use must be the model's.
        return replace(split, lists_objects=False).in_vocabulary(model)

    def _check_unlisted_labels(self, classes: Sequence[str]) -> None:
        with blame(self.path):
            check_names_known(self.names_beyond(classes), classes, "labels", "the list of classes to predict")
        if any(not isinstance(label, str) or label.isdecimal() for label in self._labels()):
            logger.warning(f"{self.path} has no 'object_classes', so its labels count as those of classes.json")

    def _labels(self) -> list[Any]:
        """Those of all the images, as written."""
        lists = [image.get("labels") for image in self.content["images"] if isinstance(image, dict)]
        return [label for labels in lists if isinstance(labels, list) for label in labels]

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
