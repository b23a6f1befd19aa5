"""Writing labels near their anchors so that none covers another."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

_ANGLES = np.linspace(0, 2 * np.pi, 16, endpoint=False)
_NEAR = 128  # places that are tried before all the others
_LEADER_FROM = 9  # pixels between a label and its anchor, past which a line joins them


class LabelPlacer:
    """The axes' limits and position must be final: it works in pixels."""

    def __init__(self, axes: Axes):
        self.axes = axes
        axes.apply_aspect()
        self.taken = np.zeros((0, 4))

    def keep_clear(self, points: Any, radius: float) -> None:
        centres = self.axes.transData.transform(np.reshape(points, (-1, 2)))
        self.taken = np.vstack([self.taken, np.hstack([centres - radius, centres + radius])])

    def place(self, text: str, anchors: Sequence[Any], *, leader: bool = True, margin: float = 1, **style: Any) -> None:
        """On the first free anchor, or else as near to the first anchor as there is room. `margin` is in pixels."""
        axes, to_data = self.axes, self.axes.transData.inverted()
        label = axes.text(0, 0, text, ha="center", va="center", zorder=5, **style)
        frame = style.get("bbox")
        padding = frame["pad"] * axes.figure.dpi / 72 if isinstance(frame, Mapping) else 0
        half = np.array(label.get_window_extent().size) / 2 + padding + margin
        wanted, bounds = axes.transData.transform(np.reshape(anchors, (-1, 2))), np.array(axes.bbox.extents)

        directions = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
        to_edge = directions / (np.abs(directions) / half).max(1, keepdims=True)
        rings = [wanted[0] + to_edge + gap * directions for gap in np.arange(6, max(axes.bbox.size), 5)]
        centres = np.vstack([wanted, *rings]).clip(bounds[:2] + half, np.maximum(bounds[2:] - half, bounds[:2] + half))
        boxes = np.hstack([centres - half, centres + half])
        covered = self._covered(boxes[:_NEAR])
        best = (covered if covered.min() == 0 else self._covered(boxes)).argmin()  # the first that covers least

        self.taken = np.vstack([self.taken, boxes[best]])
        label.set_position(tuple(to_data.transform(centres[best])))
        nearest = wanted[0].clip(boxes[best, :2], boxes[best, 2:])
        if leader and best >= len(wanted) and np.hypot(*(nearest - wanted[0])) > _LEADER_FROM:
            xs, ys = to_data.transform([wanted[0], nearest]).T
            colour = frame["edgecolor"] if isinstance(frame, Mapping) else style.get("color", "0.6")
            axes.add_artist(Line2D(xs, ys, color=colour, linewidth=0.5, zorder=4))

    def _covered(self, boxes: np.ndarray) -> np.ndarray:
        shared = np.minimum(boxes[:, None, 2:], self.taken[:, 2:]) - np.maximum(boxes[:, None, :2], self.taken[:, :2])
        return shared.clip(min=0).prod(2).sum(1)
