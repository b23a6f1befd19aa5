"""The compact file in which a run keeps its predictions: HDF5, with the rows of all images joined."""

import json
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import h5py
import numpy as np

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.files import atomic_path
from maskrcnn_benchmark.runs.marks import ResultMarks
from maskrcnn_benchmark.structures.annotations import Task
from maskrcnn_benchmark.structures.prediction import Prediction
from maskrcnn_benchmark.structures.vocabulary import Vocabulary

FORMAT_VERSION = 1
_BLOCK = 256  # images read or written at a time


@contextmanager
def prediction_writer(
    path: Path, vocabulary: Vocabulary, task: Task, marks: ResultMarks | None = None
) -> Iterator[Callable[[str, Prediction], None]]:
    """Yield a function that adds one image's prediction under its id."""
    # Through a Python file, a full disk is an ordinary OSError.
    with atomic_path(path) as partial, partial.open("w+b") as stream, h5py.File(stream, "w") as file:
        file.attrs["format_version"] = FORMAT_VERSION
        file.attrs["task"] = task.value
        file.attrs["vocabulary"] = json.dumps(asdict(vocabulary))
        if marks is not None and marks.to_fields():
            file.attrs["marks"] = json.dumps(marks.to_fields())
        writer = _BlockWriter(file)
        yield writer.add
        writer.flush()


class _BlockWriter:
    """Collects predictions, and appends them to the file's tables a block at a time."""

    def __init__(self, file: h5py.File):
        self._file = file
        self._ids: list[str] = []
        self._predictions: list[Prediction] = []

    def add(self, image_id: str, prediction: Prediction) -> None:
        if len(self._ids) == _BLOCK:
            self.flush()
        self._ids.append(image_id)
        self._predictions.append(prediction)

    def flush(self) -> None:
        predictions = self._predictions
        # A row for each image
        self._append("ids", np.array(self._ids, dtype=h5py.string_dtype()))
        self._append("counts", np.array([(len(prediction.boxes), len(prediction.pairs)) for prediction in predictions]))
        self._append("is_cut", np.array([prediction.is_cut for prediction in predictions]))
        # A row for each object
        self._append("boxes", self._joined("boxes", np.float32))
        self._append("labels", self._joined("labels", np.int32))
        self._append("scores", self._joined("scores", np.float32))
        # A row for each pair
        self._append("pairs", self._joined("pairs", np.int32))
        self._append("predicate_scores", self._joined("predicate_scores", np.float32))
        self._ids.clear()
        self._predictions.clear()

    def _joined(self, field: str, dtype: type) -> np.ndarray:
        return np.concatenate([getattr(prediction, field) for prediction in self._predictions]).astype(dtype)

    def _append(self, name: str, rows: np.ndarray) -> None:
        if name not in self._file:
            row_shape = rows.shape[1:]
            self._file.create_dataset(
                name, shape=(0, *row_shape), dtype=rows.dtype, maxshape=(None, *row_shape), chunks=(1024, *row_shape)
            )
        table = self._file[name]
        start = len(table)
        table.resize(start + len(rows), axis=0)
        table[start:] = rows


class StoredPredictions:
    """Reads a predictions.h5. Iterating gives each image's id and prediction."""

    def __init__(self, path: Path):
        self.path = path
        with self._opened() as file:
            if file.attrs["format_version"] > FORMAT_VERSION:
                raise InputError(f"{path}: was written by a later release, in format {file.attrs['format_version']}")
            names = json.loads(file.attrs["vocabulary"])
            self.vocabulary = Vocabulary(tuple(names["objects"]), tuple(names["predicates"]))
            self.task = Task(file.attrs["task"])
            self.marks = ResultMarks.from_fields(json.loads(file.attrs.get("marks", "{}")))

    def __iter__(self) -> Iterator[tuple[str, Prediction]]:
        return self._read(None)

    def of_images(self, image_ids: Collection[str]) -> dict[str, Prediction]:
        """The predictions of a few images, by id. The others are not read."""
        return dict(self._read(image_ids))

    def _read(self, only: Collection[str] | None) -> Iterator[tuple[str, Prediction]]:
        with self._opened() as file:
            ids = file["ids"].asstr()[:]
            is_cut = file["is_cut"][:]
            object_counts, pair_counts = file["counts"][:].T
            object_starts = np.concatenate([[0], object_counts.cumsum()])  # [I + 1]
            pair_starts = np.concatenate([[0], pair_counts.cumsum()])  # [I + 1]
            tables = {name: file[name] for name in ("boxes", "labels", "scores", "pairs", "predicate_scores")}
            # A block has one more entry than images, where the last one ends.
            if only is None:
                blocks = [slice(first, first + _BLOCK + 1) for first in range(0, len(ids), _BLOCK)]
            else:
                blocks = [slice(row, row + 2) for row, image_id in enumerate(ids) if image_id in only]
            for block in blocks:
                boxes = _rows_by_image(tables["boxes"], object_starts[block])
                labels = _rows_by_image(tables["labels"], object_starts[block])
                scores = _rows_by_image(tables["scores"], object_starts[block])
                pairs = _rows_by_image(tables["pairs"], pair_starts[block])
                predicate_scores = _rows_by_image(tables["predicate_scores"], pair_starts[block])
                for offset in range(len(boxes)):
                    prediction = Prediction(
                        boxes=boxes[offset],
                        labels=labels[offset],
                        scores=scores[offset],
                        pairs=pairs[offset],
                        predicate_scores=predicate_scores[offset],
                        is_cut=bool(is_cut[block.start + offset]),
                    )
                    yield ids[block.start + offset], prediction

    @contextmanager
    def _opened(self) -> Iterator[h5py.File]:
        try:
            with h5py.File(self.path, "r", locking=False) as file:
                yield file
        except (OSError, KeyError):
            raise InputError(f"{self.path}: is cut short, or not a predictions file") from None


def _rows_by_image(table: h5py.Dataset, starts: np.ndarray) -> list[np.ndarray]:
    """Read the rows of consecutive images at once, and split them. The last of `starts` is where they end."""
    rows = table[starts[0] : starts[-1]]
    return np.split(rows, starts[1:-1] - starts[0])
