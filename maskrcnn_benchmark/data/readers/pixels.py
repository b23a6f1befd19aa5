"""From an image file to the 8-bit RGB pixels that a viewer shows.

`sgg export` copies this file beside its ONNX example, so it imports nothing of the package.
"""

import io
import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageFile
from PIL.TiffImagePlugin import TiffImageFile

UPRIGHT = 1
# What a viewer does for each of EXIF's other orientations.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# Pillow knows these but decodes none of them by itself. For EPS it would run Ghostscript.
_NOT_IMAGES = {"BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF"}
_SENSOR_WHITES = (2**10 - 1, 2**12 - 1, 2**14 - 1)  # cameras keep so few bits in files of 16
_FULL_WHITE = 2**16 - 1
_OTHER_BYTE_ORDER = {";16B": ";16L", ";16L": ";16B", ";16N": ";16B" if np.little_endian else ";16L"}
GUESSED_WHITE = "guessed_white"  # a key of the result's `info`, where the values alone had to show it


class UnknownWhite(ValueError):
    """A deep image's values fit no usual range."""


@cache
def image_formats() -> tuple[str, ...]:
    """The formats that can be decoded. HEIF is among them if pi-heif is installed."""
    Image.init()
    with suppress(ModuleNotFoundError):
        import pi_heif

        pi_heif.register_heif_opener()
    return tuple(name for name in Image.ID if name not in _NOT_IMAGES)


def open_image(file: IO[bytes], formats: Sequence[str] = ()) -> ImageFile.ImageFile:
    """Read the header. Given a path instead, Pillow would scramble an uncompressed TIFF that lies on its side."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        return Image.open(file, formats=tuple(formats) or image_formats())


def as_shown(image: Image.Image) -> Image.Image:
    """RGB as a viewer shows it: turned by its EXIF orientation, and on white where it is transparent."""
    pixels = _by_ink_profile(image) or as_rgb(image)
    if image.has_transparency_data and not _is_deep_grey(image):
        transparent = pixels.convert("RGBA")
        transparent.putalpha(image.convert("RGBA").getchannel("A"))
        pixels.paste(Image.alpha_composite(Image.new("RGBA", pixels.size, "white"), transparent))
    return turned(pixels, orientation_of(image))  # asked after decoding, which turns a TIFF and drops its tag


def orientation_of(image: Image.Image) -> int:
    """EXIF's orientation, from 1 to 8."""
    try:
        # PNG's own method would decode the pixels, to look for EXIF behind them.
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, UPRIGHT)
    except Exception:  # viewers pass over damaged EXIF too
        return UPRIGHT
    return int(orientation) if orientation in range(1, 9) else UPRIGHT


def turned(pixels: Image.Image, orientation: int) -> Image.Image:
    """The pixels as a viewer would show them if they had this EXIF orientation."""
    return pixels if orientation == UPRIGHT else pixels.transpose(_TURNS[orientation])


def is_deep(image: Image.Image) -> bool:
    """Whether it has more than 8 bits a channel that must be scaled. Ask before it is decoded."""
    return _is_deep_grey(image) or bool(_byte_swapped_tiles(image))


def _is_deep_grey(image: Image.Image) -> bool:
    """Converting such an image would clip it at 255."""
    return image.mode.startswith(("I", "F"))


def as_rgb(image: Image.Image) -> Image.Image:
    """8-bit RGB, not turned. It carries none of the file's tags, so that nothing turns it twice."""
    if _is_deep_grey(image):
        return _scaled(image, np.asarray(image))
    low_bytes = _low_bytes(image)
    pixels = image.convert("RGB")
    if low_bytes is not None:
        values = np.asarray(pixels).astype(np.uint16) << 8 | low_bytes  # [H, W, 3]
        if _white(image, values) < _FULL_WHITE:
            return _scaled(image, values)
    pixels.info = {}
    return pixels


def _low_bytes(image: Image.Image) -> np.ndarray | None:
    """[H, W, 3] what Pillow drops of 16-bit colour, where a 12-bit camera has most of its picture."""
    tiles = _byte_swapped_tiles(image)
    file = getattr(image, "fp", None)
    if not tiles or file is None:
        return None
    twin = open_image(file)
    twin.seek(image.tell())
    twin.tile = tiles
    return np.asarray(twin.convert("RGB"))


def _byte_swapped_tiles(image: Image.Image) -> list[Any]:
    """Pillow's plan for decoding 16-bit colour, but in the other byte order. Empty for any other image."""
    if not isinstance(image, ImageFile.ImageFile) or image.format not in ("PNG", "TIFF"):
        return []
    tiles = []
    for tile in image.tile:
        layout, *others = tile.args if isinstance(tile.args, tuple) else (tile.args,)
        bands, order = str(layout)[:-4], str(layout)[-4:]
        if bands not in ("RGB", "RGBA", "RGBX") or order not in _OTHER_BYTE_ORDER:
            return []
        tiles.append(tile._replace(args=(bands + _OTHER_BYTE_ORDER[order], *others)))
    return tiles


def _scaled(image: Image.Image, values: np.ndarray) -> Image.Image:
    """8-bit RGB of a deep image's [H, W] or [H, W, 3] values."""
    white = _white(image, values)
    levels = (values.astype(np.float32) * 255 / white).astype(np.uint8)
    if _tag(image, ExifTags.Base.PhotometricInterpretation) == 0:  # white is zero
        levels = 255 - levels
    pixels = Image.fromarray(levels).convert("RGB")
    if white in _SENSOR_WHITES and white != _stated_white(image):
        pixels.info[GUESSED_WHITE] = white
    return pixels


def _white(image: Image.Image, values: np.ndarray) -> int:
    """The value of white: what the file states, or else that of the fewest usual bits that hold all the values."""
    lowest = float(values.min())
    highest = float(values.max())
    stated = _stated_white(image)
    if highest <= stated and stated:
        whites = [stated]
    elif image.mode == "F":
        whites = [1] if highest <= 1 else [255] if highest >= 255 / 16 else []
    elif image.mode == "I" and highest <= 255:
        whites = [255]
    elif not (values % 257).any():  # 8 bits that were stretched to 16
        whites = [_FULL_WHITE]
    else:
        whites = [*_SENSOR_WHITES, _FULL_WHITE]
    for white in whites:
        if 0 <= lowest <= highest <= white:
            return white
    raise UnknownWhite(
        f"has more than 8 bits a pixel, and its values, {lowest:g} to {highest:g}, do not show which is white; "
        "scale it to 8 bits"
    )


def _stated_white(image: Image.Image) -> int:
    """The value of white by the file's header, or 0. A header that only names its 16 bits states nothing."""
    if image.mode == "F":
        return 0
    if _tag(image, ExifTags.Base.BitsPerSample) == 12:
        return 2**12 - 1
    if image.format in ("PPM", "JPEG2000"):  # Pillow stretches these to 16 bits by their headers
        return _FULL_WHITE
    return _tag(image, ExifTags.Base.MaxSampleValue) or 0


def _tag(image: Image.Image, tag: int) -> int | None:
    """A TIFF tag's first value."""
    value = image.tag_v2.get(tag) if isinstance(image, TiffImageFile) else None
    return value[0] if isinstance(value, tuple) else value


def _by_ink_profile(image: Image.Image) -> Image.Image | None:
    """RGB of a CMYK image that has a usable colour profile. Without one, its colours are only roughly right."""
    if image.mode != "CMYK" or not image.info.get("icc_profile"):
        return None
    image.load()
    try:
        profile = io.BytesIO(image.info["icc_profile"])
        return ImageCms.profileToProfile(image, profile, ImageCms.createProfile("sRGB"), outputMode="RGB")
    except ImageCms.PyCMSError:
        return None
