"""An image as bytes or as an open file is the image at its path."""

import io
import os

import numpy as np
import pytest
from PIL import ExifTags, Image

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.data.readers import images
from maskrcnn_benchmark.data.readers.image_objects import as_image

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 20, 3), dtype=np.uint8)


def encoded(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def on_its_side(kind, **options):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return encoded(Image.fromarray(PIXELS), kind, exif=exif, **options)


def written(content):
    """As `Image.save` leaves a file: at its end."""
    file = io.BytesIO()
    file.write(content)
    return file


def piped(content):
    reader, writer = os.pipe()
    os.write(writer, content)
    os.close(writer)
    return open(reader, "rb")


FILES = {
    "turned.jpg": on_its_side("JPEG"),
    "turned.tif": on_its_side("TIFF"),
    "packed.tif": on_its_side("TIFF", compression="tiff_lzw"),
    "transparent.png": encoded(Image.fromarray(np.dstack([PIXELS, PIXELS[..., 0]])), "PNG"),
    "12-bits.png": encoded(Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 15), "PNG"),
}
FAULTS = {
    "it is empty": b"",
    "unknown format": b"<html>Not found</html>",
    "truncated": encoded(Image.fromarray(PIXELS), "PNG")[:300],
    "is an animation": encoded(Image.new("L", (9, 9)), "GIF", append_images=[Image.new("L", (9, 9), 99)]),
    "the limit is 1,000 pixels": encoded(Image.new("L", (40, 40)), "PNG"),
    "HEIC photograph": b"\0\0\0\x18ftypheic" + bytes(40),
}


@pytest.mark.parametrize("name", FILES)
def test_the_pixels_are_those_of_the_path(name, tmp_path):
    content, path = FILES[name], tmp_path / name
    path.write_bytes(content)
    expected = np.asarray(as_image(path))
    with path.open("rb") as file, piped(content) as pipe:
        for form in (content, bytearray(content), memoryview(content), written(content), file, file, pipe):
            assert np.array_equal(as_image(form), expected)
        assert not file.closed


def test_bytes_are_turned_as_a_viewer_turns_them():
    assert np.array_equal(as_image(on_its_side("PNG")), np.rot90(PIXELS, -1))


@pytest.mark.parametrize("cause", FAULTS)
def test_the_errors_are_those_of_the_path(cause, tmp_path, monkeypatch):
    monkeypatch.setattr(images, "MAX_IMAGE_PIXELS", 1000)
    path = tmp_path / "upload.jpg"
    path.write_bytes(FAULTS[cause])
    messages = []
    with path.open("rb") as file:
        for form in (path, file, FAULTS[cause]):
            with pytest.raises(InputError, match=cause) as error:
                as_image(form)
            messages.append(str(error.value))
    assert messages[1:] == [messages[0], messages[0].replace(str(path), "the image")]


def test_the_thumbnail_of_a_raw_file_does_not_pass_for_the_photograph():
    raw = encoded(Image.fromarray(PIXELS), "TIFF", tiffinfo={ExifTags.Base.NewSubfileType: 1})
    with pytest.raises(InputError, match="a camera's raw file"):
        as_image(raw)


def test_a_file_that_is_open_as_text_or_closed(tmp_path):
    path = tmp_path / "a.jpg"
    path.write_bytes(FILES["turned.jpg"])
    with path.open() as file, pytest.raises(InputError, match="open it with 'rb'"):
        as_image(file)
    with pytest.raises(InputError, match="is closed"):
        as_image(file)
