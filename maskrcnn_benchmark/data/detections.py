"""Another detector's boxes, from a COCO results file."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from maskrcnn_benchmark.structures import parsing
from maskrcnn_benchmark.structures.annotations import Ragged, Split
from maskrcnn_benchmark.structures.errors import InputError, blame, suggestion
from maskrcnn_benchmark.structures.files import read_json
from maskrcnn_benchmark.structures.scene_graph import Detections
from maskrcnn_benchmark.structures.vocabulary import Vocabulary


@dataclass(frozen=True)
class SplitDetections:
    rows: Ragged  # [N, 6] for each image: x1, y1, x2, y2, label, score

    def __getitem__(self, image: int) -> Detections:
        rows = self.rows[image]
        return Detections(rows[:, :4], rows[:, 4].astype(np.int64), rows[:, 5])


def read_detections(path: Path, split: Split, file_vocabulary: Vocabulary, limit: int) -> SplitDetections:
    """Each image's `limit` most confident detections, labelled as `split` is.

    Categories are matched by name where the file names them. Otherwise `category_id` is a label of
    `file_vocabulary`, the class list as the data set's own file orders it.
    """
    content = read_json(path)
    with blame(path):
        results = content if isinstance(content, list) else parsing.required(content, "annotations")
        names = _category_names(results, content.get("categories") if isinstance(content, dict) else None)
        if names is None:
            ids = parsing.whole_numbers([parsing.required(result, "category_id") for result in results], "category_id")
            with blame("without 'categories', a category_id is a label of the data set"):
                parsing.check_labels(ids, len(file_vocabulary.objects), "category_id")
            names = [file_vocabulary.objects[label - 1] for label in ids]
        label_of = {name: label for label, name in enumerate(split.vocabulary.objects, 1)}
        if unknown := sorted(set(names) - label_of.keys()):
            raise InputError(f"{split.name} has no class {unknown[0]!r}.{suggestion(unknown[0], label_of)}")

        boxes = parsing.numbers([parsing.required(result, "bbox") for result in results], "bbox", 4)
        scores = parsing.numbers([parsing.required(result, "score") for result in results], "score")
        if len(wrong := scores[(scores < 0) | (scores > 1)]):
            raise InputError(f"a score must be between 0 and 1, not {wrong[0]}")
        labels = [label_of[name] for name in names]
        table = np.column_stack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:], labels, scores]).astype(np.float32)

        rows_of: dict[str, list[int]] = defaultdict(list)
        for row in np.argsort(-scores, kind="stable"):
            rows_of[parsing.image_id(parsing.required(results[row], "image_id"))].append(row)
        if rows_of.keys().isdisjoint(split.ids.tolist()):
            raise InputError(f"has no detection for any image of {split.name}, such as {split.ids[0]}")
        per_image = [table[rows_of[image_id][:limit]] for image_id in split.ids.tolist()]
        _check_geometry(per_image, split)
    return SplitDetections(Ragged.of(per_image))


def _category_names(results: list[Any], categories: list[Any] | None) -> list[str] | None:
    if categories is not None:
        name_of = {parsing.required(entry, "id"): parsing.required(entry, "name") for entry in categories}
        ids = [parsing.required(result, "category_id") for result in results]
        if unlisted := [id_ for id_ in ids if id_ not in name_of]:
            raise InputError(f"category_id {unlisted[0]!r} is not in 'categories'")
        return [name_of[id_] for id_ in ids]
    if any(isinstance(result, dict) and "category_name" in result for result in results):
        return [parsing.required(result, "category_name") for result in results]
    return None


def _check_geometry(per_image: list[np.ndarray], split: Split) -> None:
    outside = sum(
        int((rows[:, 2:4] > 1.05 * size).any(1).sum()) for rows, size in zip(per_image, split.sizes, strict=True)
    )
    if outside > 0.2 * sum(map(len, per_image)):
        raise InputError(f"{outside:,} boxes pass the image's edge; a 'bbox' is [x, y, w, h] in the original pixels")
    for rows, record in zip(per_image, split, strict=True):
        with blame(f"image {record.id}"):
            parsing.check_boxes(rows[:, :4], *record.size, predicted=True)
