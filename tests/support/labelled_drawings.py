"""The drawings on which the exports in tests/reference/label_studio were made. Each shape has a colour of its own."""

import numpy as np
from PIL import Image, ImageDraw

SIZE = (320, 200)
COLOURS = {"mug": (220, 30, 30), "desk": (30, 30, 220), "pen": (30, 200, 30), "roof": (220, 220, 30)}
COLOURS["plate"] = (30, 220, 220)
_UNDOING = {3: Image.Transpose.ROTATE_180, 6: Image.Transpose.ROTATE_90}


def drawing(shade=255):
    """A mug on a desk, a pen at 30 degrees, a triangular roof, and an oval plate at 45 degrees."""
    image = Image.new("RGB", SIZE, (shade,) * 3)
    pen = ImageDraw.Draw(image)
    pen.rectangle([40, 60, 99, 119], COLOURS["mug"])
    pen.rectangle([20, 130, 199, 179], COLOURS["desk"])
    pen.polygon([(160, 20), (229.3, 60), (219.3, 77.3), (150, 37.3)], COLOURS["pen"])
    pen.polygon([(240, 60), (270, 10), (300, 60)], COLOURS["roof"])
    angles = np.linspace(0, 2 * np.pi, 90)
    oval = (40 * np.cos(angles) + 15j * np.sin(angles)) * np.exp(1j * np.pi / 4) + (260 + 140j)
    pen.polygon(list(zip(oval.real, oval.imag, strict=True)), COLOURS["plate"])
    return image


def save_drawing(path, shade=255, orientation=1):
    """With an orientation, it is stored turned, so that a viewer shows it upright."""
    path.parent.mkdir(parents=True, exist_ok=True)
    image, exif = drawing(shade), Image.Exif()
    if orientation != 1:
        image, exif[0x0112] = image.transpose(_UNDOING[orientation]), orientation
    image.save(path, exif=exif, quality=95)
    return path


def extent(image, name):
    """The box around the pixels that have this shape's colour."""
    is_shape = (np.abs(np.asarray(image).astype(int) - COLOURS[name]) < 60).all(2)
    rows, columns = np.nonzero(is_shape)
    return [columns.min(), rows.min(), columns.max(), rows.max()]
