"""The relations that last in a video, from the tracked graphs of its frames."""

from collections.abc import Iterable
from dataclasses import astuple, dataclass, fields

from maskrcnn_benchmark.common.escaping import csv_text
from maskrcnn_benchmark.structures.named_graph import NamedGraph

EVENTS = "events.csv"
# All in seconds, and chosen on drawn videos.
_SHORTEST_EVENT = 1.0  # in which its relation is shown
_SHORTEST_IN_FEW_FRAMES = 2.5  # one or two frames are little to go by
_LONGEST_GAP = 3.5
_LONGEST_GAP_IN_SIGHT = 1.5  # of a gap, while both objects are seen


@dataclass(frozen=True)
class Event:
    """A relation between two tracked objects, and when it holds."""

    subject: str
    predicate: str
    object: str
    subject_id: int
    object_id: int
    start: float  # seconds from the video's first frame
    end: float
    score: float  # the mean over the time in which it is shown


@dataclass
class _Run:
    """An event so far."""

    subject: str
    object: str
    start: float
    end: float = 0.0
    frames: int = 0
    seconds_shown: float = 0.0
    summed_score: float = 0.0  # each frame's, times its seconds
    gap_in_sight: float = 0.0  # seconds since `end`


class EventFinder:
    """It is given the frames of one video in order. No id outlives a cut, and so no event does."""

    def __init__(self) -> None:
        self._runs: dict[tuple[int, str, int], _Run] = {}  # by the subject's id, the predicate and the object's id
        self._ended: list[Event] = []
        self._seen_until: dict[int, float] = {}  # by the id of each recent object

    def add(self, graph: NamedGraph, start: float, end: float) -> None:
        """The graph of a frame that stands for this time.

        A relation that has come or gone while an object was hidden is taken to have done so halfway through.
        """
        self._seen_until = {id_: until for id_, until in self._seen_until.items() if start - until <= _LONGEST_GAP}
        in_sight = {node.id for node in graph.objects}
        for key, run in list(self._runs.items()):
            if start - run.end > _LONGEST_GAP or run.gap_in_sight > _LONGEST_GAP_IN_SIGHT:
                self._ended += _lasting({key: self._runs.pop(key)})
            elif key[0] in in_sight and key[2] in in_sight:
                if not run.gap_in_sight:
                    run.end = (run.end + start) / 2
                run.gap_in_sight += end - start
        for relation in graph.relations:
            subject, object_ = graph.objects[relation.subject], graph.objects[relation.object]
            key = subject.id, relation.predicate, object_.id
            until = [self._seen_until.get(node.id) for node in (subject, object_)]
            hidden_since = start if until[0] is None or until[1] is None else min(until[0], until[1])
            run = self._runs.setdefault(key, _Run(subject.name, object_.name, (hidden_since + start) / 2))
            run.end, run.gap_in_sight = end, 0.0
            run.frames += 1
            run.seconds_shown += end - start
            run.summed_score += relation.score * (end - start)
        self._seen_until |= dict.fromkeys(in_sight, end)

    def events(self) -> list[Event]:
        """By their starts. Those that still go on end with the last frame."""
        return sorted(self._ended + _lasting(self._runs), key=lambda event: (event.start, event.end))


def _lasting(runs: dict[tuple[int, str, int], _Run]) -> list[Event]:
    events = []
    for (subject_id, predicate, object_id), run in runs.items():
        if round(run.seconds_shown, 3) >= (_SHORTEST_EVENT if run.frames > 2 else _SHORTEST_IN_FEW_FRAMES):
            times = round(run.start, 3), round(run.end, 3)
            score = float(f"{run.summed_score / run.seconds_shown:.4g}")
            events.append(Event(run.subject, predicate, run.object, subject_id, object_id, *times, score))
    return events


def events_header() -> str:
    return csv_text([("video", *(field.name for field in fields(Event)))])


def events_text(video: str, events: Iterable[Event]) -> str:
    return csv_text((video, *astuple(event)) for event in events)
