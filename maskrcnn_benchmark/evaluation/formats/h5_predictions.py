"""The compact file in which a run keeps its predictions: HDF5, with the rows of all images joined."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

import h5py
import numpy as np

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.files import atomic_path
from maskrcnn_benchmark.structures.annotations import Task
from maskrcnn_benchmark.structures.prediction import Prediction
from maskrcnn_benchmark.structures.vocabulary import Vocabulary

FORMAT_VERSION = 1
_BLOCK = 256  # images read or written at a time
# Each table, its type, and the column of `counts` that gives an image's number of rows.
_TABLES = {
    "boxes": ("f4", 0),
    "labels": ("i4", 0),
    "scores": ("f4", 0),
    "pairs": ("i4", 1),
    "predicate_scores": ("f4", 1),
}


@contextmanager
def prediction_writer(path: Path, vocabulary: Vocabulary, task: Task) -> Iterator[Callable[[str, Prediction], None]]:
    pending: list[tuple[str, Prediction]] = []
    # Through a Python file, a full disk is an ordinary OSError.
    with atomic_path(path) as partial, partial.open("w+b") as stream, h5py.File(stream, "w") as file:
        file.attrs.update(format_version=FORMAT_VERSION, task=task.value, vocabulary=json.dumps(asdict(vocabulary)))

        def flush() -> None:
            ids, graphs = zip(*pending, strict=True)
            _append(file, "ids", np.array(ids, dtype=h5py.string_dtype()))
            _append(file, "counts", np.array([(len(graph.boxes), len(graph.pairs)) for graph in graphs]))
            _append(file, "is_cut", np.array([graph.is_cut for graph in graphs]))
            for name, (dtype, _) in _TABLES.items():
                _append(file, name, np.concatenate([getattr(graph, name) for graph in graphs]).astype(dtype))
            pending.clear()

        def write(image_id: str, graph: Prediction) -> None:
            if len(pending) == _BLOCK:
                flush()
            pending.append((image_id, graph))

        yield write
        flush()


def _append(file: h5py.File, name: str, rows: np.ndarray) -> None:
    if name not in file:
        row = rows.shape[1:]
        file.create_dataset(name, (0, *row), rows.dtype, maxshape=(None, *row), chunks=(1024, *row))
    table = file[name]
    table.resize(len(table) + len(rows), axis=0)
    table[len(table) - len(rows) :] = rows


class StoredPredictions:
    def __init__(self, path: Path):
        self.path = path
        with self._opened() as file:
            if file.attrs["format_version"] > FORMAT_VERSION:
                raise InputError(f"{path}: was written by a later release, in format {file.attrs['format_version']}")
            names = json.loads(file.attrs["vocabulary"])
            self.vocabulary = Vocabulary(tuple(names["objects"]), tuple(names["predicates"]))
            self.task = Task(file.attrs["task"])

    def __iter__(self) -> Iterator[tuple[str, Prediction]]:
        with self._opened() as file:
            ids, is_cut = file["ids"].asstr()[:], file["is_cut"][:]
            starts = np.vstack([[0, 0], file["counts"][:].cumsum(0)])
            for first in range(0, len(ids), _BLOCK):
                bounds = starts[first : first + _BLOCK + 1].T
                columns = [
                    np.split(file[name][bounds[side, 0] : bounds[side, -1]], bounds[side, 1:-1] - bounds[side, 0])
                    for name, (_, side) in _TABLES.items()
                ]
                for image, (boxes, labels, scores, pairs, predicates) in enumerate(zip(*columns, strict=True), first):
                    yield ids[image], Prediction(boxes, labels, scores, pairs, predicates, bool(is_cut[image]))

    @contextmanager
    def _opened(self) -> Iterator[h5py.File]:
        try:
            with h5py.File(self.path, "r") as file:
                yield file
        except (OSError, KeyError):
            raise InputError(f"{self.path}: is cut short, or not a predictions file") from None
