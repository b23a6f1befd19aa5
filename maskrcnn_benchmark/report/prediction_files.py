"""What `sgg predict` writes."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.files import write_json
from maskrcnn_benchmark.common.output_folder import OutputFolder
from maskrcnn_benchmark.evaluation.formats.json_predictions import json_prediction_writer
from maskrcnn_benchmark.evaluation.marks import ResultMarks
from maskrcnn_benchmark.report.drawing import draw_graph
from maskrcnn_benchmark.report.formats import csv_text
from maskrcnn_benchmark.report.plots import save_figure
from maskrcnn_benchmark.structures.annotations import ImageRecord, Split, Task
from maskrcnn_benchmark.structures.named_graph import NamedGraph
from maskrcnn_benchmark.structures.prediction import Prediction

logger = logging.getLogger(__name__)

_COLUMNS = ("image", "rank", "subject", "predicate", "object", "score", "subject_box", "object_box", "picture")
_UNSAFE_IN_FILE_NAME = re.compile(r'[\x00-\x1f<>:"/\\|?*]|^\.')
_IMAGE_SUFFIX = re.compile(r"(?<=.)\.(jpe?g|png|gif|bmp|tiff?|webp)$", re.IGNORECASE)
_LONGEST_STEM = 60


@dataclass(frozen=True)
class Extras:
    """What is written besides the predictions and their table."""

    drawn_relations: int  # 0 draws no pictures
    features: bool


def file_stems(ids: Sequence[str]) -> dict[str, str]:
    """A name for each image that stays in its folder, and differs from the others on any file system."""
    stems = [_safe_stem(image_id) for image_id in ids]
    counts = Counter(stem.casefold() for stem in stems)
    unique_stems = {}
    for number, (image_id, stem) in enumerate(zip(ids, stems, strict=True)):
        # A stem with a tilde could equal another one after that has been numbered.
        may_clash = counts[stem.casefold()] > 1 or "~" in stem
        unique_stems[image_id] = f"{stem}~{number}" if may_clash else stem
    return unique_stems


def _safe_stem(image_id: str) -> str:
    name = _UNSAFE_IN_FILE_NAME.sub("_", image_id)[:_LONGEST_STEM]
    return _IMAGE_SUFFIX.sub("", name)


class PredictionFiles:
    """The files for one split. Making it checks that none would replace a file of the user's."""

    def __init__(self, folder: Path, split: Split, extras: Extras, other_inputs: Sequence[Path]):
        self.output = OutputFolder(folder, "predictions")
        self.split = split
        self.extras = extras
        self.stems = file_stems(split.ids.tolist())

        names = ["predictions.json", "classes.json", "triplets.csv"]
        if extras.drawn_relations:
            names += [self._picture_name(image_id) for image_id in self.stems]
        if extras.features:
            names += [self._features_name(image_id) for image_id in self.stems]
        image_files = [file for file in split.file_names() if file]
        self.output.check_free(names, inputs=[*other_inputs, *image_files])

    def write(
        self,
        predictions: Iterable[tuple[ImageRecord, Prediction]],
        task: Task,
        marks_by_id: Mapping[str, ResultMarks],
        read_image: Callable[[ImageRecord], Image.Image],
    ) -> None:
        """Write all the files. They replace the earlier ones only once the last image is done."""
        classes = self.split.vocabulary.as_json()
        meaning = {"task": task, **classes}
        with (
            self.output.replacing() as staging,
            # Without the byte-order mark, a spreadsheet garbles accents.
            (staging / "triplets.csv").open("w", encoding="utf-8-sig", errors="replace") as table,
            json_prediction_writer(staging / "predictions.json", meaning, marks_by_id) as write_prediction,
        ):
            write_json(staging / "classes.json", classes)
            table.write(csv_text([_COLUMNS]))
            for record, prediction in predictions:
                graph = NamedGraph.of(prediction, self.split.vocabulary, record.size)
                write_prediction(record.id, prediction)
                table.write(csv_text(self._table_rows(record.id, graph)))
                if self.extras.drawn_relations:
                    figure = draw_graph(graph, _photograph(record, read_image), self.extras.drawn_relations)
                    save_figure(figure, staging / self._picture_name(record.id))
                if prediction.object_features is not None and prediction.pair_features is not None:
                    path = staging / self._features_name(record.id)
                    path.parent.mkdir(exist_ok=True)
                    np.savez(path, id=record.id, objects=prediction.object_features, pairs=prediction.pair_features)

    def _picture_name(self, image_id: str) -> str:
        return f"pictures/{self.stems[image_id]}.jpg"

    def _features_name(self, image_id: str) -> str:
        return f"features/{self.stems[image_id]}.npz"

    def _table_rows(self, image_id: str, graph: NamedGraph) -> Iterator[tuple[object, ...]]:
        """A row of _COLUMNS for each relation."""
        picture = self._picture_name(image_id) if self.extras.drawn_relations else ""
        for rank, relation in enumerate(graph.relations, 1):
            subject = graph.objects[relation.subject].name
            object_ = graph.objects[relation.object].name
            score = float(f"{relation.score:.4g}")
            yield (
                image_id,
                rank,
                subject,
                relation.predicate,
                object_,
                score,
                relation.subject,
                relation.object,
                picture,
            )


def _photograph(record: ImageRecord, read_image: Callable[[ImageRecord], Image.Image]) -> Image.Image | None:
    if not record.file:
        return None
    try:
        return read_image(record)
    except InputError as error:  # only a model without pixels gets this far
        logger.warning(f"Drawn without its photograph: {error}")
        return None
