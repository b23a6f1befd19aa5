"""The demo's data set: coloured shapes, with a long tail of predicates.

Neighbours are "above" or "beside" each other. Where a rarer predicate is true as well, it is written down only some of
the time, as in real annotations. "lights" and "shades" can be told from the pixels alone.
"""

from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from maskrcnn_benchmark.common.files import write_json

_SIDE = 128
_SPLITS = {"train": 1000, "val": 100, "test": 300}
_COLOURS = ((230, 60, 50), (60, 190, 80), (60, 110, 240), (240, 200, 40), (200, 70, 220), (40, 210, 220))
_WHITE = (255, 255, 255)
_GREY = (110, 110, 110)
_PALETTE = (_WHITE, _GREY) + _COLOURS * 4  # white and grey are rare
_ANGLES = np.linspace(0, 2 * np.pi, 24, endpoint=False)
_OUTLINES = {  # in the unit square
    "square": [(0, 0), (1, 0), (1, 1), (0, 1)],
    "disc": (0.5 + np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)]) / 2).tolist(),
    "triangle": [(0.5, 0), (1, 1), (0, 1)],
    "hourglass": [(0, 0), (1, 0), (0.6, 0.5), (1, 1), (0, 1), (0.4, 0.5)],
    "arch": [(0, 0), (1, 0), (1, 1), (0.7, 1), (0.7, 0.35), (0.3, 0.35), (0.3, 1), (0, 1)],
}
_PREDICATES = ("above", "beside", "lights", "shades", "dwarfs", "shelters", "touches", "copies")
_REACH = 16  # pixels between neighbours
_SPECIFIC_SHARE = 0.4


@dataclass(frozen=True)
class _Shape:
    kind: str
    colour: tuple[int, int, int]
    corner: np.ndarray  # [2] top left
    side: int

    def box(self) -> list[int]:
        x, y = self.corner.tolist()
        return [x, y, x + self.side - 1, y + self.side - 1]

    def offset(self, other: "_Shape") -> np.ndarray:
        """[2] from this shape's centre to the other's."""
        return other.corner + other.side / 2 - self.corner - self.side / 2

    def gap(self, other: "_Shape") -> float:
        """The pixels between the two boxes; negative if they overlap."""
        return np.abs(self.offset(other)).max() - (self.side + other.side) / 2


def draw_shapes(folder: Path, sizes: dict[str, int] = _SPLITS) -> None:
    """Write one JSON file per split, and the images. They are the same every time."""
    (folder / "images").mkdir(parents=True, exist_ok=True)
    for split, count in sizes.items():
        rng = np.random.default_rng(list(split.encode()))
        images = [_draw_image(folder, f"{split}_{number:04d}", rng) for number in range(count)]
        content = {"object_classes": list(_OUTLINES), "predicate_classes": _PREDICATES, "images": images}
        write_json(folder / f"{split}.json", content, indent=None)


def _draw_image(folder: Path, name: str, rng: np.random.Generator) -> dict[str, Any]:
    relations: list[list[int]] = []
    while not relations:
        shapes = _scatter(rng)
        for first, second in combinations(range(len(shapes)), 2):
            if shapes[first].gap(shapes[second]) < _REACH:
                relations.append(_relate(shapes, first, second, rng))
    image = Image.new("RGB", (_SIDE, _SIDE), tuple(rng.integers(10, 50, 3).tolist()))
    for shape in shapes:
        outline = shape.corner + np.array(_OUTLINES[shape.kind]) * (shape.side - 1)
        ImageDraw.Draw(image).polygon(outline.ravel().tolist(), fill=shape.colour)
    image.save(folder / "images" / f"{name}.png")
    return {
        "id": name,
        "file": f"images/{name}.png",
        "width": _SIDE,
        "height": _SIDE,
        "boxes": [shape.box() for shape in shapes],
        "labels": [list(_OUTLINES).index(shape.kind) + 1 for shape in shapes],
        "relations": relations,
    }


def _scatter(rng: np.random.Generator) -> list[_Shape]:
    """Up to nine shapes that do not touch."""
    shapes: list[_Shape] = []
    wanted = rng.integers(6, 10)
    for _ in range(60):
        side = int(rng.integers(14, 33))
        colour = _PALETTE[rng.integers(len(_PALETTE))]
        kind = str(rng.choice(list(_OUTLINES)))
        corner = rng.integers(0, _SIDE - side, 2)
        shape = _Shape(kind, colour, corner, side)
        if len(shapes) < wanted and all(shape.gap(other) >= 1 for other in shapes):
            shapes.append(shape)
    return shapes


def _relate(shapes: list[_Shape], first: int, second: int, rng: np.random.Generator) -> list[int]:
    """The relation of two neighbours. The subject is the upper shape, or the larger of two side by side."""
    across, down = shapes[first].offset(shapes[second])
    stacked = abs(down) > abs(across)
    second_is_upper = down < 0
    second_is_larger = shapes[second].side > shapes[first].side
    if (stacked and second_is_upper) or (not stacked and second_is_larger):
        first, second = second, first
    subject, other = shapes[first], shapes[second]
    true_too = {
        "lights": subject.colour == _WHITE,
        "shades": other.colour == _GREY,
        "dwarfs": subject.side > 1.9 * other.side,
        "shelters": stacked and (subject.kind, other.kind) == ("arch", "disc"),
        "touches": subject.gap(other) < 2 and not stacked,
        "copies": subject.kind == other.kind == "triangle",
    }
    general = "above" if stacked else "beside"
    specific = next((name for name, holds in true_too.items() if holds), general)
    predicate = specific if rng.random() < _SPECIFIC_SHARE else general
    return [first, second, _PREDICATES.index(predicate) + 1]
