"""Figures in one style. They use no pyplot, so they need no display and leave a notebook's state alone."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from maskrcnn_benchmark.common.files import atomic_path

_STYLE = {
    "text.parse_math": False,  # a name such as $x$ is text
    "pdf.fonttype": 42,  # TrueType, since publishers refuse Type 3
    "font.size": 9,
    "figure.dpi": 130,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
_SIGNATURE = "Drawn by sgg-scr"
_JPEG_OPTIONS = {"pil_kwargs": {"quality": 88, "comment": _SIGNATURE}}
_FORMAT_OPTIONS: dict[str, dict[str, Any]] = {
    "jpg": _JPEG_OPTIONS,
    "jpeg": _JPEG_OPTIONS,
    "png": {"metadata": {"Software": _SIGNATURE}},
    "svg": {"metadata": {"Creator": _SIGNATURE}},
    "pdf": {"metadata": {"Creator": _SIGNATURE, "CreationDate": None}},
}


@contextmanager
def plain_style() -> Iterator[None]:
    """Draw in one fixed style, whatever the user's matplotlibrc says."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # `font_for` has said so, once
        yield


def new_figure(width: float, height: float, layout: Any = "constrained") -> Figure:
    figure = Figure((width, height), layout=layout)
    FigureCanvasAgg(figure)
    return figure


@plain_style()
def encoded(figure: Figure, kind: str = "png") -> bytes:
    """The figure as the content of a file of that kind."""
    stream = io.BytesIO()
    figure.savefig(stream, format=kind, **_FORMAT_OPTIONS.get(kind, {}))
    return stream.getvalue()


def as_picture(figure: Figure) -> Image.Image:
    return Image.open(io.BytesIO(encoded(figure))).convert("RGB")


def is_our_figure(path: Path) -> bool:
    """Whether the file is a PNG, JPEG, SVG or PDF that `save_figure` wrote."""
    return _SIGNATURE.encode() in path.read_bytes()


def save_figure(figure: Figure, path: Path) -> None:
    with atomic_path(path, durable=False) as partial:
        partial.write_bytes(encoded(figure, path.suffix[1:].lower()))


def shortened(name: str, limit: int = 70) -> str:
    """The name with its middle left out, if it has more than `limit` characters."""
    if len(name) <= limit:
        return name
    start_length = limit // 2
    end_length = limit - start_length - 1
    return f"{name[:start_length]}…{name[-end_length:]}"


def fitted(size: tuple[int, int], width: int, height: int) -> tuple[int, int]:
    """The largest size of the same shape within these bounds. A thin strip keeps one pixel."""
    scale = min(width / size[0], height / size[1])
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def thumbnail(image: Image.Image, longest_side: int) -> Image.Image:
    """A copy that is no larger than that. Pillow's own would round a thin strip down to nothing."""
    side = min(longest_side, max(image.size))
    return image.resize(fitted(image.size, side, side), reducing_gap=2)
