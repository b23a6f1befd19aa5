"""Image files."""

import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from maskrcnn_benchmark.structures.annotations import ImageRecord, Split
from maskrcnn_benchmark.structures.errors import InputError, first_few
from maskrcnn_benchmark.structures.limits import MAX_IMAGE_PIXELS
from maskrcnn_benchmark.structures.progress import progress

# Pillow knows these but decodes none of them by itself. For EPS it would run Ghostscript.
_NOT_IMAGES = {"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"}


@cache
def _formats() -> tuple[str, ...]:
    Image.init()
    return tuple(name for name in Image.ID if name not in _NOT_IMAGES)


def image_files(folder: Path) -> list[Path]:
    """By their extensions. Hidden files, such as the ._ twins that macOS leaves, are skipped."""
    extensions = {extension for extension, name in Image.registered_extensions().items() if name in _formats()}
    named = (path for path in folder.iterdir() if path.suffix.lower() in extensions and not path.name.startswith("."))
    return sorted(path for path in named if not path.is_dir())


@contextmanager
def _opened(path: Path | str) -> Iterator[Image.Image]:
    too_large = f"the limit is {MAX_IMAGE_PIXELS:,} pixels"
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            image = Image.open(path, formats=_formats())
        with image:
            if image.width * image.height > MAX_IMAGE_PIXELS:
                raise InputError(f"{path}: is {image.width}x{image.height}; {too_large}")
            yield image
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise InputError(f"{path}: is too large; {too_large}") from None
    except Exception as error:  # each decoder has its own kinds for damaged bytes
        raise InputError(f"{path}: cannot be read as an image: {error}") from None


def stored_size(path: Path | str) -> tuple[int, int]:
    with _opened(path) as image:
        return image.size


def _rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I;16"):  # converting would clip at 255 instead of scaling
        return image.point(lambda value: value / 257).convert("RGB")
    return image.convert("RGB")


def as_shown(image: Image.Image) -> Image.Image:
    """RGB as a viewer shows it: turned by its EXIF orientation, and on white where it is transparent."""
    image = ImageOps.exif_transpose(image)
    if image.has_transparency_data and not image.mode.startswith("I"):
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return _rgb(image)


def read_photograph(path: Path | str) -> Image.Image:
    with _opened(path) as image:
        return as_shown(image)


def read_image(record: ImageRecord, is_photograph: bool = False) -> Image.Image:
    """RGB. A data set's pixels are taken as stored, since its annotations are made on those."""
    with _opened(record.file) as stored:
        image = as_shown(stored) if is_photograph else stored
        if image.size != record.size:
            hint = "; are width and height swapped?" if image.size == record.size[::-1] else ""
            raise InputError(
                f"{record.file}: is {image.width}x{image.height}, "
                f"but image {record.id} is recorded as {record.width}x{record.height}{hint}"
            )
        return _rgb(image)


def photograph_records(files: Sequence[Path], ids: Sequence[str], shown: bool) -> tuple[list[ImageRecord], list[str]]:
    """Records without annotations for the files that can be read, and a message for each that cannot."""
    records, failures = [], []
    for file, image_id in progress(zip(files, ids, strict=True), "Reading", len(files), "image"):
        try:
            with _opened(file) as image:
                size = (as_shown(image) if shown else _rgb(image)).size
        except InputError as error:
            failures.append(str(error))
        else:
            nothing = np.zeros((0, 4), np.float32), np.zeros(0, np.int64), np.zeros((0, 3), np.int64)
            records.append(ImageRecord(image_id, *size, *nothing, str(file)))
    return records, failures


def check_image_files(split: Split) -> None:
    """Find a missing file now, not a day into training."""
    if unnamed := [record.id for record in split if not record.file]:
        raise InputError(f"{split.name}: image {first_few(unnamed)} has no 'file', and this model reads pixels")
    if missing := [record.file for record in split if not os.path.isfile(record.file)]:
        raise InputError(f"{split.name}: missing image {first_few(missing, 2)}")
