"""The tables of a VG-SGG h5 file."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from maskrcnn_benchmark.common.errors import InputError, blame

STORED_SIDE = 1024
_COLUMNS = {"boxes_1024": 4, "relationships": 2}
_AS_LONG_AS = {
    "img_to_first_box": "split",
    "img_to_last_box": "split",
    "img_to_first_rel": "split",
    "img_to_last_rel": "split",
    "labels": "boxes_1024",
    "predicates": "relationships",
}


@dataclass(frozen=True)
class Tables:
    """The tables that we read, under their names in the file. N and M count over all its images."""

    split: np.ndarray  # [I] 0 for training and validation, 2 for test
    img_to_first_box: np.ndarray  # [I] a row of `boxes_1024`, or -1
    img_to_last_box: np.ndarray  # [I] included
    img_to_first_rel: np.ndarray  # [I] a row of `relationships`, or -1
    img_to_last_rel: np.ndarray  # [I] included
    boxes_1024: np.ndarray  # [N, 4] centre and size, with the image's long side at 1024
    labels: np.ndarray  # [N]
    relationships: np.ndarray  # [M, 2] rows of `boxes_1024`
    predicates: np.ndarray  # [M]

    def annotations(self, image: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """One image's corners at the stored scale, its labels and its relations."""
        boxes = _rows(self.img_to_first_box[image], self.img_to_last_box[image], len(self.labels), "box")
        relations = _rows(self.img_to_first_rel[image], self.img_to_last_rel[image], len(self.predicates), "rel")
        centres = self.boxes_1024[boxes, :2]
        sides = self.boxes_1024[boxes, 2:]
        top_left = np.trunc(centres - sides / 2)
        triplets = np.column_stack([self.relationships[relations] - boxes.start, self.predicates[relations]])
        return np.hstack([top_left, top_left + sides]), self.labels[boxes], triplets


def read_tables(path: Path) -> Tables:
    import h5py  # only Visual Genome needs it

    if not path.is_file():
        raise InputError(f"{path}: no such file; docs/benchmarks.md shows how to lay out Visual Genome")
    with blame(path):
        try:
            with h5py.File(path, "r", locking=False) as file:  # some clusters' disks have no locks
                tables = Tables(**{field.name: _read_table(file, field.name) for field in fields(Tables)})
        except OSError as error:
            raise InputError(f"truncated, or not an HDF5 file: {error}") from None
        for name, other in _AS_LONG_AS.items():
            length = len(getattr(tables, name))
            expected = len(getattr(tables, other))
            if length != expected:
                raise InputError(f"the table {name!r} has {length:,} rows, but {other!r} has {expected:,}")
    return tables


def _read_table(file: Any, name: str) -> np.ndarray:
    import h5py

    if not isinstance(file.get(name), h5py.Dataset):
        raise InputError(f"has no table {name!r}, so it is not a VG-SGG file")
    table = np.asarray(file[name][()])
    row_shape = (_COLUMNS[name],) if name in _COLUMNS else ()
    if table.size == 0:
        table = table.reshape(0, *row_shape)
    elif table.ndim == 2 and not row_shape:
        table = table[:, 0]
    has_shape = table.ndim > 0 and table.shape[1:] == row_shape
    if not has_shape or table.dtype.kind not in "iuf" or not np.isfinite(table).all():
        wanted = f"rows of {row_shape[0]} numbers" if row_shape else "one number a row"
        raise InputError(f"the table {name!r} must hold {wanted}, all finite; it is {table.dtype} {list(table.shape)}")
    return table if name == "boxes_1024" else table.astype(np.int64)


def _rows(first: int, last: int, count: int, kind: str) -> slice:
    """The slice from `first` to `last`, included, of a table with `count` rows. A `first` of -1 means none."""
    if first < 0:
        return slice(0, 0)
    if not first - 1 <= last < count:
        raise InputError(
            f"img_to_first_{kind} and img_to_last_{kind} give rows {first} to {last} of {count:,}; "
            "they count from 0, and the last is included"
        )
    return slice(first, last + 1)
