"""The small copies of photographs that pictures and the report's page show."""

import pytest
from PIL import Image

from maskrcnn_benchmark.drawing.figures import thumbnail


@pytest.mark.parametrize(
    ("size", "expected"),
    [
        ((800, 600), (400, 300)),
        ((300, 900), (133, 400)),
        ((40, 30), (40, 30)),
        ((3000, 1), (400, 1)),
        ((2, 6000), (1, 400)),
    ],
)
def test_a_thumbnail_keeps_its_shape_and_never_grows_or_vanishes(size, expected):
    image = Image.new("RGB", size, "red")
    small = thumbnail(image, 400)
    assert (small.size, small.getpixel((0, 0)), image.size) == (expected, (255, 0, 0), size)
