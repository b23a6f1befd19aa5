"""Reading image files.

Details:
    - A camera's raw file or an animation must first be saved as an ordinary image.
    - A transparent image is put on white. A colour profile is applied only to CMYK.
    - Cameras often keep 10, 12 or 14 bits in a file of 16 bits. Unless the file states its range, it is scaled by the
      fewest of those bits that hold its brightest value. A very dark image is thus brightened.
"""

import itertools
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import BinaryIO

from PIL import ExifTags, Image, ImageSequence, UnidentifiedImageError
from PIL.TiffImagePlugin import TiffImageFile

from maskrcnn_benchmark.common.errors import InputError, blame, printable
from maskrcnn_benchmark.common.extras import import_extra
from maskrcnn_benchmark.common.faults import MisfitBoxes
from maskrcnn_benchmark.common.limits import MAX_IMAGE_PIXELS
from maskrcnn_benchmark.data.readers.pixels import (
    GUESSED_WHITE,
    UPRIGHT,
    UnknownWhite,
    as_rgb,
    as_shown,
    image_formats,
    is_deep,
    open_image,
    orientation_of,
    turned,
)
from maskrcnn_benchmark.data.readers.videos import VIDEO_EXTENSIONS
from maskrcnn_benchmark.structures.annotations import ImageRecord, View

Size = tuple[int, int]  # width, height
ImageFile = Path | str | BinaryIO  # an open one can seek, is read from its start, and is left open

_RAW = "a camera's raw file"
_VIDEO = "a video"
_UNREADABLE_KINDS = {
    **dict.fromkeys(".jxl .jxr .exr .hdr .dcm .svg".split(), "an image in a format"),
    **dict.fromkeys(".3fr .arw .cr2 .cr3 .crw .dcr .dng .erf .fff .gpr .iiq .kdc .mef .mos .mrw".split(), _RAW),
    **dict.fromkeys(".nef .nrw .orf .pef .raf .raw .rw2 .rwl .sr2 .srf .srw .x3f".split(), _RAW),
    **dict.fromkeys(VIDEO_EXTENSIONS, _VIDEO),
}
UNREADABLE_IMAGE_EXTENSIONS = _UNREADABLE_KINDS.keys() - VIDEO_EXTENSIONS
HEIF_EXTENSIONS = (".heic", ".heif", ".hif")
_HEIF_BRANDS = (b"ftypheic", b"ftypheix", b"ftypmif1")
# Only these are told by their content alone. The marks of some others are so short that any file may have them.
_MARKED_FORMATS = ("JPEG", "PNG", "GIF", "TIFF", "WEBP", "BMP", "AVIF", "HEIF", "JPEG2000")
_REDUCED_COPY = 1  # the flag of a TIFF page that is a preview of another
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
    guessed_white: int = 0  # of a deep image that seems to use only some of its 16 bits, once its pixels are read

    @property
    def is_upright(self) -> bool:
        return self.orientation == UPRIGHT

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
def readable_extensions() -> frozenset[str]:
    formats = (*image_formats(), "MPO")  # the JPEG decoder opens that one
    return frozenset(extension for extension, name in Image.registered_extensions().items() if name in formats)


def holds_image(path: Path) -> bool:
    """Whether it starts as an image of a common format does, whatever its name."""
    formats = [name for name in _MARKED_FORMATS if name in image_formats()]
    try:
        with path.open("rb") as file, open_image(file, formats):
            return True
    except Image.DecompressionBombError:
        return True
    except Exception:  # each decoder has its own kinds for what is not its format
        return _is_heif(path)


def image_files(folder: Path) -> list[Path]:
    """A folder's images and videos by their extensions, and the photographs that cannot be read.

    Those are included so that messages name them. Hidden files, such as the ._ twins that macOS leaves, are skipped.
    """
    extensions = readable_extensions().union(_UNREADABLE_KINDS, HEIF_EXTENSIONS)
    named = (path for path in folder.iterdir() if path.suffix.lower() in extensions and not path.name.startswith("."))
    return sorted(path for path in named if not path.is_dir())


def read_header(path: Path | str, decode: bool = False) -> Header:
    """An image file's header. With `decode` it also reads the pixels, which finds a file that is cut short."""
    with _opened(path) as image:
        header = _header(path, image)
        if decode or is_deep(image):  # only its values show whether a deep image can be used
            return replace(header, guessed_white=as_rgb(image).info.get(GUESSED_WHITE, 0))
        return header


def read_photograph(path: ImageFile, view: View = View.SHOWN) -> Image.Image:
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
        with _opened(record.file) as image:
            return as_shown(image)
    with _opened(record.file) as image:
        header = _header(record.file, image)
        pixels = _as_stored(image, header)
    if header.view_for(record.annotated_as, record.size) is View.SHOWN:
        pixels = turned(pixels, header.orientation)
    return pixels


def _as_stored(image: Image.Image, header: Header) -> Image.Image:
    """RGB as the file stores it, whatever its EXIF orientation."""
    pixels = as_rgb(image)
    if isinstance(image, TiffImageFile) and not header.is_upright:  # Pillow turns these as it reads them
        pixels = turned(pixels, _OPPOSITE_TURN.get(header.orientation, header.orientation))
    return pixels


@contextmanager
def _opened(path: ImageFile) -> Iterator[Image.Image]:
    """Open an image file. Errors that are raised while it is open name the file."""
    too_large = f"the limit is {MAX_IMAGE_PIXELS:,} pixels"
    extension = _extension(path)
    kind = _UNREADABLE_KINDS.get(extension)
    not_read = f"is {kind} that cannot be read here; export JPEG or PNG images from it"
    if kind == _VIDEO:
        not_read = "is a video, and only `sgg predict` and `Predictor.video` read those"
    with blame(_name(path)):
        try:
            with _from_start(path) as file, open_image(file) as image:
                if kind == _RAW and image.format == "TIFF":  # Pillow would give its thumbnail
                    raise InputError(not_read)
                if not extension and isinstance(image, TiffImageFile) and _is_preview(image):
                    raise InputError(f"starts with a preview, as {_RAW} does; export JPEG or PNG images from it")
                if image.width * image.height > MAX_IMAGE_PIXELS:
                    raise InputError(f"is {image.width}x{image.height}; {too_large}")
                yield image
        except InputError:
            raise
        except UnknownWhite as error:
            raise InputError(str(error)) from None
        except Image.DecompressionBombError:
            raise InputError(f"is too large; {too_large}") from None
        except FileNotFoundError:
            raise InputError("no such file") from None
        except UnidentifiedImageError:
            if _is_heif(path):
                import_extra("pi_heif", "heic", "is a HEIC photograph, which")
                raise InputError("is a HEIC photograph that is damaged or cut short") from None
            cause = "it is damaged, or in an unknown format" if _first_bytes(path) else "it is empty"
            raise InputError(not_read if kind else f"cannot be read as an image: {cause}") from None
        except Exception as error:  # each decoder has its own kinds for damaged bytes
            raise InputError(f"cannot be read as an image: {error}") from None


def _from_start(path: ImageFile) -> AbstractContextManager[BinaryIO]:
    if isinstance(path, Path | str):
        return open(path, "rb")
    path.seek(0)
    return nullcontext(path)


def _name(path: ImageFile) -> str:
    """What messages call the file."""
    name = path if isinstance(path, Path | str) else getattr(path, "name", None)
    return printable(str(name)) if isinstance(name, Path | str) else "the image"


def _extension(path: ImageFile) -> str:
    return os.path.splitext(_name(path))[1].lower()


def _first_bytes(path: ImageFile) -> bytes:
    with _from_start(path) as file:
        return file.read(12)


def _is_heif(path: ImageFile) -> bool:
    """By its first bytes, since such photographs are often renamed to .jpg."""
    return _first_bytes(path)[4:] in _HEIF_BRANDS and _extension(path) not in VIDEO_EXTENSIONS


def _is_preview(page: Image.Image) -> bool:
    return bool(page.getexif().get(ExifTags.Base.NewSubfileType, 0) & _REDUCED_COPY)


def _header(path: ImageFile, image: Image.Image) -> Header:
    """Call it before the pixels are read, since Pillow drops a TIFF's orientation then."""
    is_animated = _has_other_pictures(image)
    return Header(_name(path), _stored_size(image), orientation_of(image), is_animated)


def _has_other_pictures(image: Image.Image) -> bool:
    """Whether it has further frames, besides previews, layers and the other shots of a burst."""
    if image.format in ("MPO", "PSD", "HEIF") or not getattr(image, "is_animated", False):
        return False
    if not isinstance(image, TiffImageFile):
        return True
    try:
        further_pages = itertools.islice(ImageSequence.Iterator(image), 1, None)
        return not all(_is_preview(page) for page in further_pages)
    finally:
        image.seek(0)


def _stored_size(image: Image.Image) -> Size:
    if isinstance(image, TiffImageFile):  # its `size` is turned already
        return image.tag_v2[ExifTags.Base.ImageWidth], image.tag_v2[ExifTags.Base.ImageLength]
    return image.size
