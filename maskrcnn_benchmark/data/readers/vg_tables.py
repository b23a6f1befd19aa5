"""The tables of a VG-SGG h5 file."""

from dataclasses import dataclass, fields
from pathlib import Path

import h5py
import numpy as np

from maskrcnn_benchmark.common.errors import InputError, blame

STORED_SIDE = 1024
_COLUMNS = {"boxes_1024": 4, "relationships": 2}


@dataclass(frozen=True)
class Tables:
    split: np.ndarray  # [I] 0 for training and validation, 2 for test
    img_to_first_box: np.ndarray  # [I] a row of `boxes_1024`, or -1
    img_to_last_box: np.ndarray  # [I] included
    img_to_first_rel: np.ndarray  # [I] a row of `relationships`, or -1
    img_to_last_rel: np.ndarray  # [I]
    boxes_1024: np.ndarray  # [N, 4] centre and size, with the image's long side at 1024
    labels: np.ndarray  # [N]
    relationships: np.ndarray  # [M, 2] rows of `boxes_1024`
    predicates: np.ndarray  # [M]

    def annotations(self, image: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """One image's corners at the stored scale, its labels and its relations."""
        boxes = _rows(self.img_to_first_box[image], self.img_to_last_box[image], len(self.labels), "box")
        relations = _rows(self.img_to_first_rel[image], self.img_to_last_rel[image], len(self.predicates), "rel")
        centres, sides = self.boxes_1024[boxes, :2], self.boxes_1024[boxes, 2:]
        low = np.trunc(centres - sides / 2)
        triplets = np.column_stack([self.relationships[relations] - boxes.start, self.predicates[relations]])
        return np.hstack([low, low + sides]), self.labels[boxes], triplets


def read_tables(path: Path) -> Tables:
    if not path.is_file():
        raise InputError(f"{path}: no such file; docs/datasets.md shows how to lay out Visual Genome")
    with blame(path):
        try:
            with h5py.File(path, "r") as file:
                tables = Tables(**{field.name: _read_table(file, field.name) for field in fields(Tables)})
        except OSError as error:
            raise InputError(f"truncated, or not an HDF5 file: {error}") from None
        per_image = [(name, "split") for name in vars(tables) if name.startswith("img_to")]
        for name, other in [*per_image, ("labels", "boxes_1024"), ("predicates", "relationships")]:
            length, expected = len(getattr(tables, name)), len(getattr(tables, other))
            if length != expected:
                raise InputError(f"the table {name!r} has {length:,} rows, but {other!r} has {expected:,}")
    return tables


def _read_table(file: h5py.File, name: str) -> np.ndarray:
    if not isinstance(file.get(name), h5py.Dataset):
        raise InputError(f"has no table {name!r}, so it is not a VG-SGG file")
    table = np.asarray(file[name][()])
    row = (_COLUMNS[name],) if name in _COLUMNS else ()
    if table.size == 0:
        table = table.reshape(0, *row)
    elif table.ndim == 2 and not row:
        table = table[:, 0]
    if table.ndim == 0 or table.shape[1:] != row or table.dtype.kind not in "iuf" or not np.isfinite(table).all():
        wanted = f"rows of {row[0]} numbers" if row else "one number a row"
        raise InputError(f"the table {name!r} must hold {wanted}, all finite; it is {table.dtype} {list(table.shape)}")
    return table if name == "boxes_1024" else table.astype(np.int64)


def _rows(first: int, last: int, count: int, kind: str) -> slice:
    if first < 0:
        return slice(0, 0)
    if not first - 1 <= last < count:
        raise InputError(
            f"img_to_first_{kind} and img_to_last_{kind} give rows {first} to {last} of {count:,}; "
            "they count from 0, and the last is included"
        )
    return slice(first, last + 1)
