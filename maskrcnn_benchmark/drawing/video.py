"""A video with each frame's scene graph drawn on it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from functools import lru_cache
from pathlib import Path

import numpy as np
from matplotlib.colors import to_hex
from PIL import Image, ImageDraw, ImageFont

from maskrcnn_benchmark.common.extras import import_extra
from maskrcnn_benchmark.drawing.figures import fitted, shortened
from maskrcnn_benchmark.drawing.fonts import font_file_for
from maskrcnn_benchmark.drawing.graphs import object_colour
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.named_graph import NamedGraph

_HEIGHT = 720  # of the video
_WIDEST_FRAME = 1280
_LIST_WIDTH = 480  # of the list of relations, beside the frame
_FONT_SIZE = 18
_LINE_HEIGHT = 30
_TAG_HEIGHT = 24
_MILLISECOND = Fraction(1, 1000)

AddFrame = Callable[[float, Image.Image, NamedGraph], None]


@contextmanager
def drawn_video(path: Path, frames_per_second: float, limit: int = 20) -> Iterator[AddFrame]:
    """Yield a function that adds a frame at its time, with its tracked graph and at most `limit` relations."""
    av = import_extra("av", "video", "drawing a video")
    path.parent.mkdir(exist_ok=True)
    with path.open("wb") as file, av.open(file, "w", format="mp4") as container:
        rate = max(Fraction(frames_per_second).limit_denominator(1000), _MILLISECOND)
        stream = container.add_stream("libx264", rate=min(rate, Fraction(1000)), options={"bf": "0"})
        encoder = stream.codec_context
        encoder.time_base = _MILLISECOND

        def add(seconds: float, image: Image.Image, graph: NamedGraph) -> None:
            if not encoder.is_open:
                width, _ = fitted(image.size, _WIDEST_FRAME, _HEIGHT)
                encoder.width, encoder.height = width + width % 2 + _LIST_WIDTH, _HEIGHT  # the codec needs even sides
            picture = _drawn_frame(image, graph, limit, encoder.width - _LIST_WIDTH)
            frame = av.VideoFrame.from_image(picture)
            frame.pts, frame.time_base = round(seconds / _MILLISECOND), _MILLISECOND
            container.mux(stream.encode(frame))

        try:
            yield add
        finally:  # the frames before a damaged one are kept
            if encoder.is_open:
                container.mux(stream.encode(None))


def _font(text: str) -> ImageFont.FreeTypeFont:
    return _font_of_characters("".join(sorted({character for character in text if not character.isascii()})))


@lru_cache(64)
def _font_of_characters(characters: str) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(font_file_for(characters), _FONT_SIZE)


def _drawn_frame(image: Image.Image, graph: NamedGraph, limit: int, frame_width: int) -> Image.Image:
    """The frame with the boxes of the objects, beside the list of the relations.

    `frame_width` is that of the first frame, since the size of a video may change midway.
    """
    frame = image.resize(fitted(image.size, frame_width, _HEIGHT))
    picture = Image.new("RGB", (frame_width + _LIST_WIDTH, _HEIGHT), "white")
    picture.paste(frame)
    draw = ImageDraw.Draw(picture)

    relations = graph.relations[: min(limit, _HEIGHT // _LINE_HEIGHT - 1)]
    names = graph.labels()
    _draw_objects(draw, graph, frame.width / graph.width)
    draw.rectangle((frame_width, 0, picture.width, _HEIGHT), fill="white")
    for line, relation in enumerate(relations):
        text = f"{relation.score:.2f}  {names[relation.subject]}  {relation.predicate}  {names[relation.object]}"
        draw.text((frame_width + 12, 12 + line * _LINE_HEIGHT), shortened(text, 46), "black", _font(text))
    return picture


def _draw_objects(draw: ImageDraw.ImageDraw, graph: NamedGraph, scale: float) -> None:
    """Each box in the colour of its id. Its label stands above it, or lower if that of a smaller box is in the way."""
    boxes = scale * np.array([node.box for node in graph.objects]).reshape(-1, 4)  # [N, 4]
    colours = [object_colour(node.id) for node in graph.objects]
    for (x1, y1, x2, y2), colour in zip(boxes, colours, strict=True):
        draw.rectangle((x1, y1, max(x1, x2), max(y1, y2)), outline=to_hex(colour), width=3)
    labels, tags = graph.labels(), np.zeros((0, 4))
    for row in np.argsort(box_ops.area(boxes), kind="stable").tolist():
        label, font = labels[row], _font(labels[row])
        left, top = max(boxes[row, 0], 0), max(boxes[row, 1] - _TAG_HEIGHT, 0)
        tag = np.array([left, top, left + font.getlength(label) + 6, top + _TAG_HEIGHT - 1])
        while box_ops.intersection(tag, tags).any():
            tag[[1, 3]] += _TAG_HEIGHT / 2
        tags = np.vstack([tags, tag])
        paler = tuple(round(255 * (0.6 + 0.4 * part)) for part in colours[row][:3])
        draw.rectangle(tag.tolist(), fill=paler, outline=to_hex(colours[row]), width=2)
        draw.text((tag[0] + 3, tag[1] + 1), label, "black", font)
