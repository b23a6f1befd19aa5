"""Turning the graphs of a video's frames into graphs whose objects keep their ids, and whose relations are steady."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.data.readers.videos import Frame
from maskrcnn_benchmark.inference.events import Event, EventFinder
from maskrcnn_benchmark.inference.linking import Linker
from maskrcnn_benchmark.structures.named_graph import NamedGraph, Relation, SceneObject
from maskrcnn_benchmark.structures.vocabulary import name_key

_POSSIBLE_SHARE = 0.5  # of the least score of what is likely
# Seconds in which a belief goes half the way to what the frames say.
_HALF_LIFE = 0.3
_HALF_LIFE_IN_DOUBT = 1.0  # while a relation is possible, but not likely
_LEVEL_TO_APPEAR, _LEVEL_TO_STAY = 0.6, 0.35  # of a belief
_OBJECT_DOUBT = 2.0  # seconds for which an object stays once it is only possible
_PLAUSIBLE_SHARE = 0.3  # of a new predicate's score, from which the one that is shown already stays
_MUTUAL = ("adjacent to", "beside", "by", "close to", "near", "next to", "touch", "touches", "touching")

Pair = frozenset[int]  # two ids


@dataclass(frozen=True)
class _Belief:
    """What the frames so far say of a pair of objects."""

    level: float = 0.0  # from 0 to 1
    relation: Relation | None = None  # as it was last shown, with ids for its ends


class Tracker:
    """It is given the frames of one video in order. What it returns depends on nothing else, so a replay is exact."""

    def __init__(self, fps: float, min_score: float | None):
        if min_score is not None and not min_score >= 0:
            raise InputError(f"min_score must be at least 0, not {min_score}")
        self._linker, self._min_score = Linker(fps), min_score
        self._beliefs: dict[Pair, _Belief] = {}
        self._likely_at: dict[int, float] = {}  # by id, the last time that an object was likely

    def add(self, frame: Frame, graph: NamedGraph) -> NamedGraph:
        """The likely graph of the next frame, from all that the model has predicted for it."""
        assert graph.calibration is not None
        least = graph.calibration.least_relation if self._min_score is None else self._min_score
        graph = _with_mutual_scores(graph)
        likely, possible = graph.likely(self._min_score), graph.likely(_POSSIBLE_SHARE * least)
        likely_rows = {node.id for node in likely.objects}
        candidates = [*likely.objects, *(node for node in possible.objects if node.id not in likely_rows)]
        tracked = self._linker.link(frame, candidates, likely_rows)

        relations = self._smoothed(frame, graph, tracked, _by_pair(likely, tracked), _by_pair(possible, tracked))
        related = {end for relation in relations for end in (relation.subject, relation.object)}
        self._likely_at |= {tracked[row].id: frame.seconds for row in likely_rows}
        self._likely_at = {id_: at for id_, at in self._likely_at.items() if frame.seconds - at <= _OBJECT_DOUBT}
        objects = [node for node in tracked.values() if node.id in self._likely_at or node.id in related]
        objects.sort(key=lambda node: node.id)
        position = {node.id: place for place, node in enumerate(objects)}
        edges = [replace(edge, subject=position[edge.subject], object=position[edge.object]) for edge in relations]
        return NamedGraph(graph.width, graph.height, tuple(objects), tuple(edges), calibration=None)

    def _smoothed(
        self,
        frame: Frame,
        graph: NamedGraph,
        tracked: Mapping[int, SceneObject],
        likely: Mapping[Pair, Relation],
        possible: Mapping[Pair, Relation],
    ) -> list[Relation]:
        """The relations to show, with ids for their ends. A pair that is partly hidden keeps its belief."""
        rows = {node.id: row for row, node in tracked.items()}
        alive, shown = self._linker.ids(), []
        self._beliefs = {pair: belief for pair, belief in self._beliefs.items() if pair <= alive}
        in_sight = [pair for pair in self._beliefs if pair <= rows.keys()]
        for pair in dict.fromkeys([*likely, *in_sight]):
            belief, seen = self._beliefs.get(pair, _Belief()), likely.get(pair) or possible.get(pair)
            half_life = _HALF_LIFE_IN_DOUBT if seen and pair not in likely else _HALF_LIFE
            weight = 1 - 0.5 ** ((frame.end - frame.start) / half_life)
            if frame.start == 0 or frame.follows_cut:  # there is nothing earlier to go by
                weight = 1
            level = belief.level + weight * ((pair in likely) - belief.level)
            relation = None
            if level >= (_LEVEL_TO_STAY if belief.relation else _LEVEL_TO_APPEAR):
                relation = _steady(belief.relation, seen, graph, rows) if seen else belief.relation
            if relation:
                shown.append(relation)
            self._beliefs[pair] = _Belief(level, relation)
        return shown


class TrackedVideo:
    """Yields the seconds, the image and the tracked graph of each frame, once."""

    def __init__(self, predicted: Iterable[tuple[Frame, NamedGraph]], tracker: Tracker):
        self._predicted, self._tracker, self._finder = iter(predicted), tracker, EventFinder()

    def __iter__(self) -> Iterator[tuple[float, Image.Image, NamedGraph]]:
        for frame, graph in self._predicted:
            shown = self._tracker.add(frame, graph)
            self._finder.add(shown, frame.start, frame.end)
            yield frame.seconds, frame.image, shown

    def events(self) -> list[Event]:
        """Those of the whole video, as in events.csv. Frames that were not read yet are predicted first."""
        for _ in self:
            pass
        return self._finder.events()


def _with_mutual_scores(graph: NamedGraph) -> NamedGraph:
    """Add up the scores of "A beside B" and "B beside A". A model shares them out anew in each frame."""
    assert graph.predicate_scores is not None
    scores = graph.predicate_scores.astype(np.float64)  # [P, R - 1], as when read back from an output folder
    mutual = {}
    for row, edge in enumerate(graph.relations):
        if _is_mutual(edge.predicate):
            mutual[edge.subject, edge.predicate, edge.object] = row
    summed = scores.copy()
    for (subject, predicate, object_), row in mutual.items():
        reverse = mutual.get((object_, predicate, subject))
        if reverse is not None:
            column = graph.predicates.index(predicate)
            summed[row, column] += min(scores[reverse, column], max(1 - scores[row].sum(), 0))
    return replace(graph, predicate_scores=summed)


def _is_mutual(predicate: str) -> bool:
    return name_key(predicate) in _MUTUAL


def _by_pair(graph: NamedGraph, tracked: Mapping[int, SceneObject]) -> dict[Pair, Relation]:
    """The relations between tracked objects, with ids for their ends."""
    relations = {}
    for relation in graph.relations:
        subject = tracked.get(graph.objects[relation.subject].id)
        object_ = tracked.get(graph.objects[relation.object].id)
        if subject and object_:
            relations[frozenset((subject.id, object_.id))] = replace(relation, subject=subject.id, object=object_.id)
    return relations


def _steady(shown: Relation | None, seen: Relation, graph: NamedGraph, rows: Mapping[int, int]) -> Relation:
    """Keep the predicate and the direction while they are plausible, or "on" and "riding" would take turns."""
    if shown is None:
        return seen
    score = _score_in(graph, shown, rows)
    if _is_mutual(shown.predicate):
        score = max(score, _score_in(graph, replace(shown, subject=shown.object, object=shown.subject), rows))
    return replace(shown, score=seen.score) if score >= _PLAUSIBLE_SHARE * _score_in(graph, seen, rows) else seen


def _score_in(graph: NamedGraph, relation: Relation, rows: Mapping[int, int]) -> float:
    """What the model has given this predicate, in this direction. `rows` has each id's place in the graph."""
    assert graph.predicate_scores is not None
    ends = rows[relation.subject], rows[relation.object]
    for row, edge in enumerate(graph.relations):
        if (edge.subject, edge.object) == ends:
            return float(graph.predicate_scores[row, graph.predicates.index(relation.predicate)])
    return 0.0
