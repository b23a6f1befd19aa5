"""How many of the events in drawn videos `sgg predict` finds. The target is 90%, with at most 10% false ones.

python -m benchmarks.video_events WEIGHTS FOLDER [--seeds 100 132] [options of sgg predict]

WEIGHTS is a model that finds the demo's shapes by itself, such as that of shapes.yaml in docs/pretrained.md with
SOLVER.MAX_ITER 2400. In each video six shapes rest, move and cross, something hides one now and then, the camera sways
and pans, and there is one cut. As in the demo, two shapes are related while they are neighbours. Any predicate but
"above" and "beside" counts as false. Seeds below 100 were used for tuning.

Shapes at rest are clearly neighbours or clearly apart, so these videos are easier than real ones.
"""

import argparse
import csv
import itertools
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageDraw

from maskrcnn_benchmark.cli.main import main as sgg
from maskrcnn_benchmark.data.shapes import _COLOURS, _OUTLINES, _REACH, _SIDE
from maskrcnn_benchmark.structures.boxes import iou

RATE = 10  # frames of a second
_SHAPES = 6
_ZOOM = 2  # pixels of the video for one of the demo's
_SWAY = 3  # pixels
_CLEARLY_APART = 1.75 * _REACH  # a model trained on the demo is unsure of smaller gaps
_MOVES = ("cross", "hide", "pan", "cross", "hide")  # of a shot, in any order
_LASTING = 3.0  # seconds; a shorter relation, as between shapes that pass each other, need not be found
_TOLERANCE = 1.0  # seconds, at each end


@dataclass(frozen=True)
class Moment:
    """One frame. Places are in the demo's pixels, from the top left of the frame."""

    shot: int
    background: tuple[int, ...]
    kinds: list[str]
    colours: list[tuple[int, int, int]]
    sides: np.ndarray  # [N]
    centres: np.ndarray  # [N, 2]
    hidden: int | None

    def boxes(self) -> np.ndarray:
        """[N, 4] in the video's pixels."""
        half = self.sides[:, None] / 2
        return _ZOOM * np.hstack([self.centres - half, self.centres + half])

    def visible(self) -> list[int]:
        return [shape for shape in _in_frame(self.centres) if shape != self.hidden]

    def relations(self) -> list[tuple[str, int, int]]:
        return _relations(self.centres, self.sides)


@dataclass(frozen=True)
class Event:
    """A shape is its shot and its number. "beside" has no direction, so it has the lower one first."""

    subject: tuple[int, int]
    predicate: str
    object: tuple[int, int]
    start: float
    end: float

    def relation(self) -> tuple:
        ends = [self.subject, self.object]
        return self.predicate, *(sorted(ends) if self.predicate == "beside" else ends)


def film(seed: int, moves: tuple[str, ...] = _MOVES) -> list[Moment]:
    rng = np.random.default_rng(seed)
    return [*_shot(0, moves, rng), *_shot(1, moves, rng)]


def _shot(number: int, moves: tuple[str, ...], rng: np.random.Generator) -> list[Moment]:
    background = tuple(rng.integers(10, 50, 3).tolist())
    kinds = rng.choice(list(_OUTLINES), _SHAPES).tolist()
    colours = [_COLOURS[index] for index in rng.integers(len(_COLOURS), size=_SHAPES)]
    sides = rng.integers(16, 28, _SHAPES)
    centres = _rearranged(np.full((_SHAPES, 2), np.nan), sides, list(range(_SHAPES)), rng)

    steps: list[tuple[np.ndarray, int | None]] = [(centres, None)] * int(rng.uniform(3.5, 5) * RATE)
    for move in rng.permutation(moves):
        if move == "hide":
            related = [ends[0] for _, *ends in _relations(centres, sides)]
            hidden = rng.choice(related or [0])
            steps += [(centres, hidden)] * int(rng.uniform(0.8, 2) * RATE)
        else:
            goals = _panned(centres, sides, rng) if move == "pan" else _crossed(centres, sides, rng)
            seconds = max(1, np.linalg.norm(goals - centres, axis=1).max() / rng.uniform(20, 35))
            steps += [(place, None) for place in np.linspace(centres, goals, int(seconds * RATE))]
            centres = goals
        steps += [(centres, None)] * int(rng.uniform(3.5, 5) * RATE)

    sway = _SWAY * np.sin(np.arange(len(steps))[:, None] / RATE * rng.uniform(1, 2.5, 2))  # [frames, 2]
    return [
        Moment(number, background, kinds, colours, sides, places + offset, hidden)
        for (places, hidden), offset in zip(steps, sway, strict=True)
    ]


def _crossed(centres: np.ndarray, sides: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """[N, 2] after two shapes have gone to new places, if possible on paths that cross."""
    for _ in range(30):
        movers = rng.choice(len(centres), 2, replace=False).tolist()
        goals = _rearranged(centres, sides, movers, rng)
        paths = np.linspace(centres[movers], goals[movers], 20)  # [steps, 2, 2]
        if np.abs(paths[:, 0] - paths[:, 1]).max(1).min() < sides[movers].mean() / 2:
            break
    return goals


def _panned(centres: np.ndarray, sides: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """[N, 2] after a pan that leaves no shape on the frame's edge, and at least half of them in it."""
    for attempt in itertools.count():
        angle, length = rng.uniform(0, 2 * np.pi), rng.uniform(30, 60) / (1 + attempt // 1000)
        goals = centres + length * np.array([np.cos(angle), np.sin(angle)])
        inward = _SIDE / 2 - np.abs(goals - _SIDE / 2).max(1)  # [N] from the nearest edge
        if (np.abs(inward) > sides / 2 + _SWAY).all() and (inward > 0).mean() >= 0.5:
            break
    return goals


def _rearranged(centres: np.ndarray, sides: np.ndarray, movers: list[int], rng: np.random.Generator) -> np.ndarray:
    """[N, 2] with new places for the movers, at which any two shapes are clearly neighbours or clearly not."""
    while True:
        goals = centres.copy()
        goals[movers] = np.nan
        for mover in movers:
            margin = sides[mover] / 2 + _SWAY
            places = rng.uniform(margin, _SIDE - margin, (300, 2))
            others = ~np.isnan(goals[:, 0])
            apart = np.abs(places[:, None] - goals[others])  # [places, others, 2]
            gaps = apart.max(2) - (sides[mover] + sides[others]) / 2
            is_near = (gaps > 3) & (gaps < _REACH - 5) & (apart.min(2) < apart.max(2) / 2)
            is_clear = (is_near | (gaps > _CLEARLY_APART)).all(1)
            if is_clear.any():
                goals[mover] = places[np.argmax(is_clear * (1 + is_near.any(1)))]  # with a neighbour, if any has one
        if not np.isnan(goals).any():
            return goals


def _in_frame(centres: np.ndarray) -> list[int]:
    return np.flatnonzero(((centres >= 0) & (centres < _SIDE)).all(1)).tolist()


def _relations(centres: np.ndarray, sides: np.ndarray) -> list[tuple[str, int, int]]:
    relations = []
    for first, second in itertools.combinations(_in_frame(centres), 2):
        across, down = centres[second] - centres[first]
        if max(abs(across), abs(down)) - (sides[first] + sides[second]) / 2 >= _REACH:
            continue
        if abs(across) >= abs(down):
            relations.append(("beside", first, second))
        else:
            relations.append(("above", first, second) if down > 0 else ("above", second, first))
    return relations


def write_video(path: Path, moments: list[Moment]) -> None:
    size = _ZOOM * _SIDE
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", RATE, {"preset": "ultrafast", "crf": "18"}, width=size, height=size)
        for moment in moments:
            image = Image.new("RGB", (size, size), moment.background)
            draw, boxes = ImageDraw.Draw(image), moment.boxes()
            for kind, colour, box in zip(moment.kinds, moment.colours, boxes, strict=True):
                outline = box[:2] + np.array(_OUTLINES[kind]) * (box[2:] - box[:2])
                draw.polygon(outline.ravel().tolist(), fill=colour)
            if moment.hidden is not None:
                draw.rectangle((boxes[moment.hidden] + [-2, -2, 2, 2]).tolist(), fill=moment.background)
            container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode(None))


def true_events(moments: list[Moment]) -> list[Event]:
    """However short. One goes on while a shape is hidden, and over a break of under a second, as when two cross."""
    events: list[Event] = []
    latest = {}  # each relation's place among the events
    for number, moment in enumerate(moments):
        for predicate, first, second in moment.relations():
            event = Event((moment.shot, first), predicate, (moment.shot, second), number / RATE, (number + 1) / RATE)
            place = latest.get(event.relation())
            if place is not None and event.start - events[place].end < _TOLERANCE:
                events[place] = replace(events[place], end=event.end)
            else:
                latest[event.relation()] = len(events)
                events.append(event)
    return events


def reported_events(output: Path, video: str, moments: list[Moment]) -> list[Event]:
    """The rows of events.csv. An id stands for the shape that its boxes were most often on, if its name is right."""
    votes = defaultdict(Counter)
    for row in _table(output / "objects.csv"):
        name, _, seconds = row["image"].rpartition("@")
        if name.removeprefix("'") == video:
            moment = moments[round(float(seconds) * RATE)]
            overlaps = iou(np.array([float(row[corner]) for corner in ("x1", "y1", "x2", "y2")]), moment.boxes())
            best = int(overlaps.argmax())
            is_right = overlaps[best] >= 0.5 and row["name"] == moment.kinds[best]
            votes[row["id"]][moment.shot, best if is_right else -1] += 1
    shapes = {track: counts.most_common(1)[0][0] for track, counts in votes.items()}
    events = []
    for row in _table(output / "events.csv"):
        if row["video"].removeprefix("'") == video:
            subject, object_ = shapes[row["subject_id"]], shapes[row["object_id"]]
            events.append(Event(subject, row["predicate"], object_, float(row["start"]), float(row["end"])))
    return events


def _table(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def compare(truth: list[Event], reported: list[Event]) -> Counter:
    """A reported event is false unless it has the shapes, the predicate and both ends of a true one."""
    unfound, false = list(truth), 0
    for event in reported:
        matches = [true for true in unfound if _is_same(event, true)]
        if matches:
            unfound.remove(matches[0])
        else:
            false += 1
    lasting, missed = _count_lasting(truth), _count_lasting(unfound)
    return Counter(lasting=lasting, found=lasting - missed, reported=len(reported), false=false)


def _is_same(first: Event, second: Event) -> bool:
    error = max(abs(first.start - second.start), abs(first.end - second.end))
    return first.relation() == second.relation() and round(error, 3) <= _TOLERANCE


def _count_lasting(events: list[Event]) -> int:
    return sum(event.end - event.start >= _LASTING for event in events)


def measure(weights: str, folder: Path, films: dict[str, list[Moment]], options: list[str]) -> Counter:
    """`films` are by the names of their files."""
    videos, output = folder / "videos", folder / "graphs"
    videos.mkdir(parents=True, exist_ok=True)
    for name, moments in films.items():
        write_video(videos / name, moments)
    assert sgg(["predict", "--weights", weights, "--input", str(videos), "--output", str(output), *options]) == 0
    counts = Counter()
    for name, moments in films.items():
        counts.update(compare(true_events(moments), reported_events(output, name, moments)))
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("weights")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, nargs=2, default=(100, 132), metavar=("FIRST", "STOP"))
    arguments, options = parser.parse_known_args()
    films = {f"{seed}.mp4": film(seed) for seed in range(*arguments.seeds)}
    counts = measure(arguments.weights, arguments.folder, films, options)
    print(f"{len(films)} videos of {sum(map(len, films.values())) / RATE:.0f} s in all")
    print(f"Found {counts['found']} of {counts['lasting']} events: {counts['found'] / counts['lasting']:.1%}")
    print(f"False {counts['false']} of {counts['reported']} rows: {counts['false'] / max(counts['reported'], 1):.1%}")


if __name__ == "__main__":
    main()
