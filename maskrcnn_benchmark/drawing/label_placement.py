"""Writing labels near their anchors so that none covers another.

adjustText pushes labels apart instead. In a crowded picture it leaves some hidden, and is several times slower.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.text import Text

from maskrcnn_benchmark.drawing.fonts import font_for

_ANGLES = np.linspace(0, 2 * np.pi, 16, endpoint=False)
_DIRECTIONS = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])  # [directions, 2] unit vectors
_NEAR = 128  # places that are tried before all the others
_LEADER_FROM = 9  # pixels between a label and its anchor, past which a line joins them
_POINTS_PER_INCH = 72


class LabelPlacer:
    """Writes labels on one axes, each where it covers no earlier one.

    It works in pixels, so the limits and the position of the axes must be final.
    """

    def __init__(self, axes: Axes):
        axes.apply_aspect()
        self.axes = axes
        self.taken = np.zeros((0, 4))  # [K, 4] the K boxes that a label must not cover, in pixels

    def keep_boxes_clear(self, boxes: np.ndarray) -> None:
        """Keep labels off a [4] box or [K, 4] boxes, in pixels."""
        self.taken = np.vstack([self.taken, boxes])

    def keep_points_clear(self, points: Any, radius: float) -> None:
        """Keep labels `radius` pixels away from [K, 2] points in the coordinates of the data."""
        centres = self._in_pixels(points)
        self.keep_boxes_clear(np.hstack([centres - radius, centres + radius]))

    def place(self, text: str, anchors: Sequence[Any], *, leader: bool = True, margin: float = 1, **style: Any) -> Text:
        """Write a label on the first free anchor, or else as near to the first anchor as there is room.

        With `leader`, a line joins a distant label to that anchor. `margin` is in pixels, and `style` is matplotlib's.
        """
        label = self.axes.text(0, 0, text, ha="center", va="center", zorder=5, **style)
        label.set(**font_for([text]))
        frame = style.get("bbox")
        padding = frame["pad"] * self.axes.figure.dpi / _POINTS_PER_INCH if frame else 0
        half_size = np.array(label.get_window_extent().size) / 2 + padding + margin

        anchor_points = self._in_pixels(anchors)
        centres = self._candidate_centres(anchor_points, half_size)
        boxes = np.hstack([centres - half_size, centres + half_size])
        best = self._first_covering_least(boxes)
        self.keep_boxes_clear(boxes[best])
        label.set_position(tuple(self.axes.transData.inverted().transform(centres[best])))

        is_on_an_anchor = best < len(anchor_points)
        if leader and not is_on_an_anchor:
            colour = frame["edgecolor"] if frame else style.get("color", "0.6")
            self._draw_leader(anchor_points[0], boxes[best], colour)
        return label

    def _in_pixels(self, points: Any) -> np.ndarray:
        return self.axes.transData.transform(np.reshape(points, (-1, 2)))

    def _candidate_centres(self, anchors: np.ndarray, half_size: np.ndarray) -> np.ndarray:
        """[places, 2] the anchors, then widening rings around the first. All keep the label inside the axes."""
        bounds = self.axes.bbox
        centre_to_edge = _DIRECTIONS / (np.abs(_DIRECTIONS) / half_size).max(1, keepdims=True)
        gaps = np.arange(6, max(bounds.size), 5)
        rings = anchors[0] + centre_to_edge + gaps[:, None, None] * _DIRECTIONS  # [gaps, directions, 2]
        lowest = bounds.p0 + half_size
        highest = np.maximum(bounds.p1 - half_size, lowest)
        return np.vstack([anchors, rings.reshape(-1, 2)]).clip(lowest, highest)

    def _first_covering_least(self, boxes: np.ndarray) -> int:
        covered = self._covered_area(boxes[:_NEAR])
        if covered.min() > 0:
            covered = self._covered_area(boxes)
        return int(covered.argmin())

    def _covered_area(self, boxes: np.ndarray) -> np.ndarray:
        """[places] how much of the taken boxes each of [places, 4] boxes would cover."""
        starts = np.maximum(boxes[:, None, :2], self.taken[:, :2])
        ends = np.minimum(boxes[:, None, 2:], self.taken[:, 2:])
        return (ends - starts).clip(min=0).prod(2).sum(1)

    def _draw_leader(self, anchor: np.ndarray, box: np.ndarray, colour: Any) -> None:
        nearest = anchor.clip(box[:2], box[2:])
        if np.linalg.norm(nearest - anchor) > _LEADER_FROM:
            xs, ys = self.axes.transData.inverted().transform([anchor, nearest]).T
            self.axes.add_artist(Line2D(xs, ys, color=colour, linewidth=0.5, zorder=4))
