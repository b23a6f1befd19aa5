"""Giving the objects of a video's frames ids that last, with trackforge's Deep OC-SORT (Maggiolino et al., 2023).

That tracker expects frames in quick succession. Ours may be a second apart, so the camera's motion is taken out of the
boxes, and they are widened until an object that has moved still overlaps itself.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL import Image

from maskrcnn_benchmark.common.extras import import_extra
from maskrcnn_benchmark.data.readers.videos import Frame
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.named_graph import SceneObject

_LONGEST_HIDING = 3.0  # seconds without an object, after which it gets a new id
_SLACK = 0.1  # seconds, since frames are not evenly spaced
# The rest was chosen on drawn videos, and on pans over validation photographs.
_MARGIN = 1.5  # around a box, in its longer sides, for frames a second apart
_WIDEST_MARGIN = 0.3  # in longer sides of the frame
_RENAMING_IOU, _RENAMING_LIKENESS = 0.7, 0.9  # from which a box of another class is the same object
_CELLS = 3  # along each side of a box; its look has their mean colours
_TURN_PER_LEVEL, _TURN_PER_LOG_SIDE = np.pi / 255, 3.0  # radians
_SIZE_WEIGHT = 2.0  # of a box's width or height, against one colour of one cell
_SETTINGS = {"iou_threshold": 0.6, "appearance_weight": 0.6, "max_cosine_distance": 0.25, "nn_budget": 5}


@dataclass(frozen=True)
class _Track:
    id: int
    place: np.ndarray  # [4] its last box, without the camera's motion
    look: np.ndarray  # [D]
    name_lead: int  # how many more of its recent frames gave it its name than another
    seen_until: float  # seconds


class Linker:
    """It is given the frames of one video in order. No id is used twice."""

    def __init__(self, fps: float):
        library = import_extra("trackforge", "video", "tracking objects in a video")
        self._most_frames_hidden = math.ceil(_LONGEST_HIDING * min(fps, 1000))  # frames are a millisecond apart
        self._margin_share = min(1, 1 / fps) ** 0.5  # closer frames need less
        # The library ignores classes, so each gets a tracker.
        self._trackers: defaultdict[str, Any] = defaultdict(
            lambda: library.DEEPOCSORT(max_age=self._most_frames_hidden, min_hits=1, **_SETTINGS)
        )
        self._tracks: dict[tuple[str, int], _Track] = {}  # by their class and that tracker's number
        self._new_ids = itertools.count()

    def ids(self) -> set[int]:
        """Of the objects that may still come back."""
        return {track.id for track in self._tracks.values()}

    def link(self, frame: Frame, objects: Sequence[SceneObject], likely: Collection[int]) -> dict[int, SceneObject]:
        """The tracked objects by the ids that they came with. Only those in `likely` may start a track."""
        self._forget(frame)
        boxes = np.array([node.box for node in objects]).reshape(-1, 4)  # [N, 4]
        places = boxes + np.tile(np.multiply(frame.camera, frame.image.size), 2)  # [N, 4]
        looks = _looks(frame.image, boxes)
        names = self._steady_names(objects, places, looks)
        numbers = self._numbers(names, self._widened(places, frame.image.size), looks)
        tracked = {}
        for row, node in enumerate(objects):
            key = names[row], numbers[row]
            earlier = self._tracks.get(key)
            if earlier or node.id in likely:
                track_id = earlier.id if earlier else next(self._new_ids)
                lead = (earlier.name_lead if earlier else 0) + (1 if node.name == names[row] else -1)
                lead = min(lead, self._most_frames_hidden + 1)
                self._tracks[key] = _Track(track_id, places[row], looks[row], lead, frame.end)
                tracked[node.id] = replace(node, name=names[row], id=track_id)
        return tracked

    def _forget(self, frame: Frame) -> None:
        if frame.follows_cut:
            self._trackers.clear()
            self._tracks.clear()
        oldest = frame.start - _LONGEST_HIDING - _SLACK
        self._tracks = {key: track for key, track in self._tracks.items() if track.seen_until >= oldest}

    def _steady_names(self, objects: Sequence[SceneObject], places: np.ndarray, looks: np.ndarray) -> list[str]:
        """A "man" that the model calls "person" for a moment stays "man". If it goes on, he becomes a new object."""
        names = [node.name for node in objects]
        for (name, _), track in self._tracks.items():
            if track.name_lead < 2:  # one frame may have been wrong
                continue
            rows = np.flatnonzero(box_ops.iou(track.place, places) >= _RENAMING_IOU).tolist()
            if len(rows) == 1 and looks[rows[0]] @ track.look >= _RENAMING_LIKENESS:
                names[rows[0]] = name
        return names

    def _widened(self, places: np.ndarray, size: tuple[int, int]) -> np.ndarray:
        """[N, 4] as left, top, width and height."""
        sides = box_ops.sides(places).clip(min=1)  # [N, 2]
        margins = np.minimum(_MARGIN * sides.max(1, keepdims=True), _WIDEST_MARGIN * max(size))  # [N, 1]
        margins *= self._margin_share
        return np.hstack([places[:, :2] - margins, sides + 2 * margins])

    def _numbers(self, names: Sequence[str], boxes: np.ndarray, looks: np.ndarray) -> dict[int, int]:
        """By row, the number that the tracker of its class gives each object."""
        numbers = {}
        for name in {*self._trackers, *names}:  # also a class that is absent, whose tracks grow old
            rows = [row for row in range(len(names)) if names[row] == name]
            detections = [(box, 1.0, 0) for box in boxes[rows].tolist()]
            for number, *_, position in self._trackers[name].update(detections, looks[rows].tolist()):
                numbers[rows[position]] = number
        return numbers


def _looks(image: Image.Image, boxes: np.ndarray) -> np.ndarray:
    """[N, D] the colours and the size of each box. Each turns a unit vector, as the library compares angles."""
    inside = box_ops.clip(boxes, *image.size)
    inside[:, 2:] = np.maximum(inside[:, 2:], inside[:, :2]) + 1
    side = 4 * _CELLS  # 16 picked pixels stand for a cell
    pixels = [np.asarray(image.resize((side, side), Image.Resampling.NEAREST, tuple(box))) for box in inside.tolist()]
    colours = np.reshape(pixels, (-1, _CELLS, 4, _CELLS, 4, 3)).mean((2, 4)).reshape(-1, 3 * _CELLS**2)
    colours = np.exp(1j * _TURN_PER_LEVEL * colours)
    sizes = _SIZE_WEIGHT * np.exp(1j * _TURN_PER_LOG_SIDE * np.log(box_ops.sides(inside)))
    turned = np.hstack([colours, sizes])
    return np.hstack([turned.real, turned.imag]) / np.linalg.norm(turned, axis=1, keepdims=True)
