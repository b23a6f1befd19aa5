"""Image files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from PIL import Image

from maskrcnn_benchmark.structures.annotations import ImageRecord, Split
from maskrcnn_benchmark.structures.errors import InputError, first_few
from maskrcnn_benchmark.structures.limits import MAX_IMAGE_PIXELS


@contextmanager
def _opened(path: Path | str) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            if image.width * image.height > MAX_IMAGE_PIXELS:
                raise InputError(f"{path}: is {image.width}x{image.height}; the limit is {MAX_IMAGE_PIXELS:,} pixels")
            yield image
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{path}: cannot be read as an image: {error}") from None


def stored_size(path: Path | str) -> tuple[int, int]:
    with _opened(path) as image:
        return image.size


def read_image(record: ImageRecord) -> Image.Image:
    """RGB pixels as stored. EXIF orientation is not applied, since annotations are made on the stored pixels."""
    with _opened(record.file) as image:
        if image.size != record.size:
            hint = "; are width and height swapped?" if image.size == record.size[::-1] else ""
            raise InputError(
                f"{record.file}: is {image.width}x{image.height}, "
                f"but image {record.id} is recorded as {record.width}x{record.height}{hint}"
            )
        if image.mode.startswith("I;16"):  # converting would clip at 255 instead of scaling
            return image.point(lambda value: value / 257).convert("RGB")
        return image.convert("RGB")


def check_image_files(split: Split) -> None:
    """Find a missing file now, not a day into training."""
    if unnamed := [record.id for record in split if not record.file]:
        raise InputError(f"{split.name}: image {first_few(unnamed)} has no 'file', and this model reads pixels")
    if missing := [record.file for record in split if not os.path.isfile(record.file)]:
        raise InputError(f"{split.name}: missing image {first_few(missing, 2)}")
