"""Reading image files."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from PIL.TiffImagePlugin import TiffImageFile

from maskrcnn_benchmark.common.errors import InputError, blame, printable
from maskrcnn_benchmark.common.faults import MisfitBoxes
from maskrcnn_benchmark.common.limits import MAX_IMAGE_PIXELS
from maskrcnn_benchmark.data.readers.videos import VIDEO_EXTENSIONS
from maskrcnn_benchmark.structures.annotations import ImageRecord, View

Size = tuple[int, int]  # width, height

# Pillow knows these but decodes none of them by itself. For EPS it would run Ghostscript.
_NOT_IMAGES = {"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"}
_RAW = "a camera's raw file"
_VIDEO = "a video"
_UNREADABLE_KINDS = {
    **dict.fromkeys(".heic .heif .hif".split(), "a HEIC photograph"),
    **dict.fromkeys(".avif .jxl .jxr .exr .hdr .dcm .svg".split(), "an image in a format"),
    **dict.fromkeys(".arw .cr2 .cr3 .crw .dng .nef .nrw .orf .pef .raf .raw .rw2 .srw".split(), _RAW),
    **dict.fromkeys(VIDEO_EXTENSIONS, _VIDEO),
}
_UPRIGHT = 1
_TURNED_ON_ITS_SIDE = (5, 6, 7, 8)
_OPPOSITE_TURN = {6: 8, 8: 6}  # each of the other orientations undoes itself


class UnsettledOrientation(InputError):
    """Nothing says whether the boxes are on the stored pixels or on those that a viewer shows."""


@dataclass(frozen=True)
class Header:
    """What an image file says about itself, before its pixels are decoded."""

    file: str  # for messages
    stored_size: Size  # before the orientation is applied
    orientation: int  # EXIF's, from 1 to 8
    is_animated: bool  # or has several pages

    @property
    def is_upright(self) -> bool:
        return self.orientation == _UPRIGHT

    def size_in(self, view: View) -> Size:
        if view is View.SHOWN and self.orientation in _TURNED_ON_ITS_SIDE:
            return self.stored_size[::-1]
        return self.stored_size

    def view_for(self, stated: View, recorded: Size | None = None) -> View:
        """The pixels that were annotated: those that are stated, or else the only ones that have the recorded size."""
        if self.is_upright:
            views = [View.STORED]
        elif stated:
            views = [stated]
        else:
            views = [View.STORED, View.SHOWN]
        if recorded is not None:
            fitting = [view for view in views if self.size_in(view) == recorded]
            if not fitting:
                raise self._size_error(self.size_in(views[0]), recorded, stated)
            views = fitting
        if len(views) > 1:
            raise UnsettledOrientation(
                f"{self.file}: has EXIF orientation {self.orientation}, so a viewer turns or mirrors it. Say which "
                'pixels the boxes are on, with "annotated_as": "shown" or "stored", for the image or the whole file'
            )
        return views[0]

    def _size_error(self, actual: Size, recorded: Size, stated: View) -> InputError:
        width, height = actual
        message = f"{self.file}: is {width}x{height}, but is recorded as {recorded[0]}x{recorded[1]}"
        if self.orientation in _TURNED_ON_ITS_SIDE and stated:
            return InputError(
                f"{message}; it has EXIF orientation {self.orientation}, and 'annotated_as' is \"{stated}\""
            )
        if recorded == (height, width):
            return MisfitBoxes(f"{message}; are width and height swapped?")
        return InputError(message)


@cache
def _formats() -> tuple[str, ...]:
    Image.init()
    return tuple(name for name in Image.ID if name not in _NOT_IMAGES)


@cache
def readable_extensions() -> frozenset[str]:
    return frozenset(extension for extension, name in Image.registered_extensions().items() if name in _formats())


def image_files(folder: Path) -> list[Path]:
    """A folder's images and videos by their extensions, and the photographs that cannot be read.

    Those are included so that messages name them. Hidden files, such as the ._ twins that macOS leaves, are skipped.
    """
    extensions = readable_extensions().union(_UNREADABLE_KINDS)
    named = (path for path in folder.iterdir() if path.suffix.lower() in extensions and not path.name.startswith("."))
    return sorted(path for path in named if not path.is_dir())


def read_header(path: Path | str, decode: bool = False) -> Header:
    """An image file's header. With `decode` it also reads the pixels, which finds a file that is cut short."""
    with _opened(path) as image:
        header = _header(path, image)
        if decode or _is_deep(image):  # only its values show whether a deep image can be used
            _rgb(image).load()
        return header


def read_photograph(path: Path | str, view: View = View.SHOWN) -> Image.Image:
    """The RGB pixels of an image that has no annotations."""
    with _opened(path) as image:
        header = _header(path, image)
        if header.is_animated:
            raise InputError("is an animation or has several pages; save the frames that you want as images")
        if view is View.SHOWN:
            return as_shown(image)
        return _as_stored(image, header)


def read_image(record: ImageRecord, is_photograph: bool = False) -> Image.Image:
    """The RGB pixels of a record's image, turned as they were when its boxes were drawn."""
    if is_photograph:
        return read_photograph(record.file)
    with _opened(record.file) as image:
        header = _header(record.file, image)
        pixels = _as_stored(image, header)
    if header.view_for(record.annotated_as, record.size) is View.SHOWN:
        pixels = _turned(pixels, header.orientation)
    return pixels


def as_shown(image: Image.Image) -> Image.Image:
    """RGB as a viewer shows it: turned by its EXIF orientation, and on white where it is transparent."""
    image = ImageOps.exif_transpose(image)
    if image.has_transparency_data and not _is_deep(image):
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return _rgb(image)


def _as_stored(image: Image.Image, header: Header) -> Image.Image:
    """RGB as the file stores it, whatever its EXIF orientation."""
    pixels = _rgb(image)
    if isinstance(image, TiffImageFile) and not header.is_upright:  # Pillow turns these as it reads them
        pixels = _turned(pixels, _OPPOSITE_TURN.get(header.orientation, header.orientation))
    return pixels


@contextmanager
def _opened(path: Path | str) -> Iterator[Image.Image]:
    """Open an image file. Errors that are raised while it is open name the file."""
    too_large = f"the limit is {MAX_IMAGE_PIXELS:,} pixels"
    kind = _UNREADABLE_KINDS.get(os.path.splitext(path)[1].lower())
    not_read = f"is {kind} that cannot be read here; export JPEG or PNG images from it"
    if kind == _VIDEO:
        not_read = "is a video, and only `sgg predict` and `Predictor.video` read those"
    with blame(printable(str(path))):
        try:
            # Given a path, Pillow maps an uncompressed TIFF into memory, which scrambles one that lies on its side.
            with open(path, "rb") as file, _identified(file) as image:
                if kind == _RAW and image.format == "TIFF":  # Pillow would give its thumbnail
                    raise InputError(not_read)
                if image.width * image.height > MAX_IMAGE_PIXELS:
                    raise InputError(f"is {image.width}x{image.height}; {too_large}")
                yield image
        except InputError:
            raise
        except Image.DecompressionBombError:
            raise InputError(f"is too large; {too_large}") from None
        except FileNotFoundError:
            raise InputError("no such file") from None
        except UnidentifiedImageError:
            cause = "it is empty" if os.path.getsize(path) == 0 else "it is damaged, or in an unknown format"
            raise InputError(not_read if kind else f"cannot be read as an image: {cause}") from None
        except Exception as error:  # each decoder has its own kinds for damaged bytes
            raise InputError(f"cannot be read as an image: {error}") from None


def _identified(file: BinaryIO) -> Image.Image:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # we have our own limit
        return Image.open(file, formats=_formats())


def _header(path: Path | str, image: Image.Image) -> Header:
    """Call it before the pixels are read, since Pillow drops a TIFF's orientation then."""
    # The further frames of these two are a camera's previews and a picture's layers.
    is_animated = image.format not in ("MPO", "PSD") and getattr(image, "is_animated", False)
    return Header(printable(str(path)), _stored_size(image), _orientation(image), is_animated)


def _stored_size(image: Image.Image) -> Size:
    if isinstance(image, TiffImageFile):  # its `size` is turned already
        return image.tag_v2[ExifTags.Base.ImageWidth], image.tag_v2[ExifTags.Base.ImageLength]
    return image.size


def _orientation(image: Image.Image) -> int:
    try:
        # PNG's own method would decode the pixels, to look for EXIF behind them.
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, _UPRIGHT)
    except Exception:  # viewers pass over damaged EXIF too
        return _UPRIGHT
    return int(orientation) if orientation in range(1, 9) else _UPRIGHT


def _turned(pixels: Image.Image, orientation: int) -> Image.Image:
    """The pixels as a viewer would show them if they had this EXIF orientation."""
    pixels.info.clear()
    pixels.getexif()[ExifTags.Base.Orientation] = orientation
    return ImageOps.exif_transpose(pixels)


def _is_deep(image: Image.Image) -> bool:
    """Whether it is grey with more than 8 bits, which converting would clip at 255 instead of scaling."""
    return image.mode.startswith(("I", "F"))


def _rgb(image: Image.Image) -> Image.Image:
    if not _is_deep(image):
        return image.convert("RGB")
    values = np.asarray(image)  # [H, W]
    lowest = float(values.min())
    highest = float(values.max())
    if image.mode == "F":
        white = 1 if highest <= 1 else 255
    elif image.mode == "I" and highest <= 255:
        white = 255
    else:
        white = 65535
    is_too_dark = 0 < highest < white / 16  # such as 12 bits kept in 16
    if is_too_dark or not 0 <= lowest <= highest <= white:
        raise InputError(
            f"has more than 8 bits a pixel, and its values, {lowest:g} to {highest:g}, do not show which is white; "
            "scale it to 8 bits"
        )
    return Image.fromarray((values.astype(np.float32) * 255 / white).astype(np.uint8)).convert("RGB")
