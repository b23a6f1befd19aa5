"""What `sgg predict` writes."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

import numpy as np
from PIL import Image

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.escaping import csv_text
from maskrcnn_benchmark.common.files import write_json
from maskrcnn_benchmark.drawing.figures import save_figure
from maskrcnn_benchmark.drawing.graphs import draw_prediction, likely_part
from maskrcnn_benchmark.drawing.video import drawn_video
from maskrcnn_benchmark.evaluation.formats.json_predictions import json_prediction_writer
from maskrcnn_benchmark.evaluation.marks import ResultMarks
from maskrcnn_benchmark.runs.folders import OutputFolder
from maskrcnn_benchmark.structures.annotations import ImageRecord, Split, Task
from maskrcnn_benchmark.structures.named_graph import NamedGraph
from maskrcnn_benchmark.structures.prediction import Prediction
from maskrcnn_benchmark.structures.vocabulary import Vocabulary, plain_name

logger = logging.getLogger(__name__)

_COLUMNS = ("image", "rank", "subject", "predicate", "object", "score", "subject_box", "object_box", "picture")
_UNSAFE_IN_FILE_NAME = re.compile(r'[\x00-\x1f<>:"/\\|?*]|^\.')
_IMAGE_SUFFIX = re.compile(r"(?<=.)\.(jpe?g|png|gif|bmp|tiff?|webp|mp4|mov)$", re.IGNORECASE)
_LONGEST_STEM = 60


@dataclass(frozen=True)
class Extras:
    """What is written besides the predictions and their table."""

    drawn_relations: int  # 0 draws no pictures
    features: bool
    min_score: float | None = None  # of the relations that are written and drawn; None writes all, and draws the likely


def file_stems(ids: Sequence[str]) -> dict[str, str]:
    """A name for each image that stays in its folder, and differs from the others on any file system."""
    stems = [_safe_stem(image_id) for image_id in ids]
    counts = Counter(_folded(stem) for stem in stems)
    unique_stems = {}
    for number, (image_id, stem) in enumerate(zip(ids, stems, strict=True)):
        # A stem with a tilde could equal another one after that has been numbered.
        may_clash = counts[_folded(stem)] > 1 or "~" in stem
        unique_stems[image_id] = f"{stem}~{number}" if may_clash else stem
    return unique_stems


def _folded(stem: str) -> str:
    """As macOS compares file names."""
    return plain_name(stem).casefold()


def _safe_stem(image_id: str) -> str:
    # Of a long path, the file's own name says more than its folders do.
    short = image_id[-_LONGEST_STEM:] if "/" in image_id else image_id[:_LONGEST_STEM]
    name = _UNSAFE_IN_FILE_NAME.sub("_", short)
    return _IMAGE_SUFFIX.sub("", name)


class PredictionFiles:
    """The files for some images and videos. Making it checks that none would replace a file of the user's."""

    def __init__(
        self,
        folder: Path,
        vocabulary: Vocabulary,
        images: Split | None,
        videos: Mapping[str, Path],
        extras: Extras,
        other_inputs: Sequence[Path],
    ):
        self.output = OutputFolder(folder, "predictions")
        self.vocabulary = vocabulary
        self.extras = extras
        image_ids = [] if images is None else images.ids.tolist()
        self.stems = file_stems([*image_ids, *videos])

        names = ["predictions.json", "classes.json", "triplets.csv"]
        if extras.drawn_relations:
            names += [self.picture_name(image_id) for image_id in image_ids]
            names += [self.video_name(video) for video in videos]
        if extras.features:
            names += [f"features/{self.stems[image_id]}.npz" for image_id in image_ids]
        image_files = [] if images is None else [file for file in images.file_names() if file]
        self.output.check_free(names, inputs=[*other_inputs, *image_files, *videos.values()])

    def picture_name(self, image_id: str) -> str:
        return f"pictures/{self.stems[image_id]}.jpg"

    def video_name(self, video: str) -> str:
        return f"videos/{self.stems[video]}.mp4"

    @contextmanager
    def writing(self, task: Task, marks_by_id: Mapping[str, ResultMarks]) -> Iterator["PredictionWriter"]:
        """The files replace the earlier ones only once the block has ended well."""
        classes = self.vocabulary.as_json()
        meaning = {"task": task, **classes}
        with (
            self.output.replacing() as staging,
            # Without the byte-order mark, a spreadsheet garbles accents.
            (staging / "triplets.csv").open("w", encoding="utf-8-sig", errors="replace", newline="") as table,
            json_prediction_writer(staging / "predictions.json", meaning, marks_by_id) as write_json_entry,
        ):
            write_json(staging / "classes.json", classes)
            table.write(csv_text([_COLUMNS]))
            yield PredictionWriter(self, staging, table, write_json_entry)


class PredictionWriter:
    """Adds one image or frame at a time to the open files."""

    def __init__(
        self, files: PredictionFiles, staging: Path, table: TextIO, write_json_entry: Callable[[str, Prediction], None]
    ):
        self.files = files
        self.extras = files.extras
        self.staging = staging
        self.table = table
        self.write_json_entry = write_json_entry
        self.count = 0

    def add_image(self, record: ImageRecord, prediction: Prediction, read_image: Callable[[], Image.Image]) -> None:
        picture = self.files.picture_name(record.id) if self.extras.drawn_relations else ""
        graph = self._add(record, prediction, picture, self.files.stems[record.id])
        if picture:
            photograph = _photograph(read_image) if record.file else None
            figure = draw_prediction(graph, photograph, self.extras.drawn_relations, self.extras.min_score)
            save_figure(figure, self.staging / picture)

    @contextmanager
    def video(
        self, video: str, frames_per_second: float
    ) -> Iterator[Callable[[ImageRecord, Prediction, float, Image.Image], None]]:
        """Yield a function that adds a frame of this video, from its record, prediction, time and pixels."""
        name = self.files.video_name(video) if self.extras.drawn_relations else ""
        stem = self.files.stems[video]
        with drawn_video(self.staging / name, frames_per_second) if name else nullcontext() as draw_frame:

            def add_frame(record: ImageRecord, prediction: Prediction, seconds: float, image: Image.Image) -> None:
                graph = self._add(record, prediction, name, f"{stem}/{seconds:.3f}")
                if draw_frame is not None:
                    relations, rows = likely_part(graph, self.extras.drawn_relations, self.extras.min_score)
                    draw_frame(seconds, image, graph, relations, rows)

            yield add_frame

    def _add(self, record: ImageRecord, prediction: Prediction, picture: str, stem: str) -> NamedGraph:
        """Write all but the picture."""
        if self.extras.min_score is not None:
            prediction = prediction.above(self.extras.min_score)
        graph = NamedGraph.of(prediction, self.files.vocabulary, record.size)
        self.write_json_entry(record.id, prediction)
        self.table.write(csv_text(_table_rows(record.id, graph, picture)))
        if prediction.object_features is not None and prediction.pair_features is not None:
            path = self.staging / f"features/{stem}.npz"
            path.parent.mkdir(parents=True, exist_ok=True)
            np.savez(path, id=record.id, objects=prediction.object_features, pairs=prediction.pair_features)
        self.count += 1
        return graph


def _table_rows(image_id: str, graph: NamedGraph, picture: str) -> Iterator[tuple[object, ...]]:
    """A row of _COLUMNS for each relation."""
    for rank, relation in enumerate(graph.relations, 1):
        subject = graph.objects[relation.subject].name
        object_ = graph.objects[relation.object].name
        score = float(f"{relation.score:.4g}")
        yield image_id, rank, subject, relation.predicate, object_, score, relation.subject, relation.object, picture


def _photograph(read_image: Callable[[], Image.Image]) -> Image.Image | None:
    try:
        return read_image()
    except InputError as error:  # only a model without pixels gets this far
        logger.warning(f"Drawn without its photograph: {error}")
        return None
