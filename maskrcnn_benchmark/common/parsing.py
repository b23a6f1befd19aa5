"""Turning values from users' JSON into arrays, or into an error that says what is wrong with them."""

import os
from contextlib import suppress
from typing import Any

import numpy as np

from maskrcnn_benchmark.common.errors import InputError, printable
from maskrcnn_benchmark.common.faults import MisfitBoxes, NoSuchBox
from maskrcnn_benchmark.common.limits import MAX_BOXES_PER_IMAGE


def required(record: object, key: str) -> Any:
    """The value of `key` in what must be a JSON object."""
    if not isinstance(record, dict):
        raise InputError(f"expected a JSON object with {key!r}, found {str(record)[:40]}")
    if key not in record:
        raise InputError(f"has no {key!r}")
    return record[key]


def required_list(record: object, key: str) -> list[Any]:
    entries = required(record, key)
    if not isinstance(entries, list):
        raise InputError(f"{key!r} must be a list")
    return entries


def file_path(value: object, name: str) -> str:
    """A path with forward slashes, or an empty string for null. `name` is the field's, for messages."""
    if not value:
        return ""
    if not isinstance(value, str):
        raise InputError(f"{name!r} must be a path, not {str(value)[:40]}")
    path = value.replace("\\", "/").replace("\0", "\\x00")
    try:
        os.fsencode(path)
    except UnicodeEncodeError:  # no file can have this name, but a model without pixels does not mind
        return printable(path)
    return path


def image_id(value: object) -> str:
    """An id as text, so that 17, 17.0 and "17" are the same."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, int | str) or value == "":
        raise InputError(f"an image id must be a string or a whole number, not {repr(value)[:40]}")
    return printable(str(value))


def numbers(value: object, name: str, columns: int | None = None) -> np.ndarray:
    """[K] or [K, columns] finite float64, from a list of K entries. `name` is the field's, for messages."""
    row_shape = () if columns is None else (columns,)
    entries = "numbers" if columns is None else f"rows of {columns} numbers"
    wrong_form = f"{name!r} must be a list of {entries}"
    try:
        array = np.array(value)
    except ValueError:
        raise InputError(f"{wrong_form}, but its rows differ in length") from None
    if array.shape == (0,):
        return np.zeros((0, *row_shape))
    if array.dtype.kind == "U":  # converters from XML and CSV often leave numbers as text
        with suppress(ValueError):
            array = array.astype(np.float64)
    if array.dtype.kind not in "iuf":
        raise InputError(f"{wrong_form}, but it holds text, null or another kind of value")
    if array.ndim == 0 or array.shape[1:] != row_shape:
        raise InputError(f"{wrong_form}, but its shape is {list(array.shape)}")
    if not np.isfinite(array).all():
        raise InputError(f"{name!r} holds a NaN or an infinity")
    return array.astype(np.float64, copy=False)


def whole_numbers(value: object, name: str, columns: int | None = None) -> np.ndarray:
    """As `numbers`, but int64."""
    array = numbers(value, name, columns)
    wrong = (array != np.floor(array)) | (np.abs(array) > 2**53)
    if wrong.any():
        raise InputError(f"{name!r} must hold whole numbers, not {array[wrong][0]}")
    return array.astype(np.int64)


def whole_number(value: object, name: str) -> int:
    try:
        return int(whole_numbers([value], name)[0])
    except InputError:
        raise InputError(f"{name!r} must be a whole number, not {repr(value)[:40]}") from None


def corners(value: object, name: str) -> np.ndarray:
    """[N, 4] float32 boxes."""
    boxes = numbers(value, name, 4)
    if len(boxes) and np.abs(boxes).max() > 1e30:
        raise InputError(f"{name!r} holds a number that is too large for a coordinate")
    return boxes.astype(np.float32)


def check_labels(labels: np.ndarray, count: int, kind: str, zero_fault: type[InputError] = InputError) -> None:
    """Refuse the first label that is not between 1 and `count`. If that is 0, the error is a `zero_fault`."""
    wrong = labels[(labels < 1) | (labels > count)]
    if not len(wrong):
        return
    message = f"{kind} {wrong[0]} is not between 1 and {count}"
    if wrong[0] == 0:
        raise zero_fault(f"{message}; they count from 1, not from 0")
    raise InputError(message)


def check_box_rows(pairs: np.ndarray, num_boxes: int, kind: str) -> None:
    """Refuse [P, 2] pairs that point to a box which does not exist."""
    wrong = (pairs < 0) | (pairs >= num_boxes)
    if wrong.any():
        row = int(wrong.any(1).argmax())
        raise NoSuchBox(
            f"{kind} {row} points to box {pairs[wrong][0]}, but there are {num_boxes} boxes, which count from 0"
        )


def check_box_count(count: int) -> None:
    if count > MAX_BOXES_PER_IMAGE:
        raise InputError(f"has {count:,} boxes; the limit is {MAX_BOXES_PER_IMAGE:,}")


def check_boxes(boxes: np.ndarray, width: int, height: int, *, predicted: bool = False) -> None:
    """Refuse boxes in another convention. Real annotations do pass the edge a little, or are empty."""
    check_box_count(len(boxes))
    if not len(boxes):
        return
    slack = 2 if predicted else 0  # regression can cross the corners of a box that is under a pixel wide
    crossed = (boxes[:, 2:] < boxes[:, :2] - slack).any(1)
    if crossed.any():
        raise MisfitBoxes(
            f"box {boxes[crossed][0].tolist()} ends before it starts; boxes are [x1, y1, x2, y2], not [x, y, w, h]"
        )
    left, top = boxes[:, :2].min(0).tolist()
    right, bottom = boxes[:, 2:].max(0).tolist()
    fit_unit_square = 0 < max(right, bottom) <= 1.05
    if fit_unit_square and min(width, height) > 8 and (boxes % 1).any():
        raise MisfitBoxes("its boxes look like fractions of the image; they must be in pixels")
    overshoot = max((right - 2) / width, (bottom - 2) / height)  # 1 at the image's edge
    fit_if_swapped = right <= 1.03 * height and bottom <= 1.03 * width
    if overshoot > 1.1 and fit_if_swapped and not predicted:
        raise MisfitBoxes(
            f"its boxes reach x={right:g}, y={bottom:g}, so they fit {height}x{width}, not {width}x{height}; "
            "are width and height swapped?"
        )
    if overshoot > 1.5:
        raise MisfitBoxes(
            f"its boxes reach x={right:g}, y={bottom:g}, far outside the {width}x{height} image; "
            "they must be in the original image's pixels"
        )
    if min(left, top) < -0.5 * max(width, height):
        raise MisfitBoxes(f"its boxes start at x={left:g}, y={top:g}, far outside the {width}x{height} image")
