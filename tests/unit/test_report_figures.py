"""What the report's plots and pictures show, and the names of their files."""

import numpy as np
import pytest
from matplotlib.collections import LineCollection
from matplotlib.path import Path

from maskrcnn_benchmark.drawing.graphs import Verdict
from maskrcnn_benchmark.evaluation.matching import Matching
from maskrcnn_benchmark.report.plots.colours import colours_of
from maskrcnn_benchmark.report.plots.file_names import file_names
from maskrcnn_benchmark.report.plots.qualitative import judge, qualitative_figure
from maskrcnn_benchmark.report.plots.trade_off import trade_off_figure
from maskrcnn_benchmark.structures.named_graph import NamedGraph, Relation, SceneObject


def graph(objects, relations):
    nodes = tuple(SceneObject(name, 1, (x, 0, x + 20, 20)) for name, x in objects)
    return NamedGraph(99, 99, nodes, tuple(Relation(*relation, 1, 1) for relation in relations))


TRUE = graph([("man", 0), ("horse", 30)], [(0, "riding", 1), (1, "under", 0)])
PREDICTED = graph([("horse", 31), ("man", 1), ("dog", 60)], [(1, "riding", 0), (2, "near", 1)])


def test_hits_misses_and_false_relations():
    objects = list(TRUE.objects)
    verdicts = judge(TRUE, PREDICTED, Matching.MANY_TO_ONE, objects)
    assert [node.name for node in objects] == ["man", "horse", "dog"]
    assert {(each.subject, each.predicate, each.object): verdict for each, verdict in verdicts.items()} == {
        (0, "riding", 1): Verdict.HIT,
        (2, "near", 0): Verdict.FALSE,
        (1, "under", 0): Verdict.MISS,
    }


def test_one_photograph_has_one_layout_under_all_runs():
    other = graph([("cat", 75), ("dog", 60.5)], [(0, "behind", 1)])
    examples = [
        {"id": "1", "file": "", "true": TRUE.to_dict(), "predicted": each.to_dict()} for each in (PREDICTED, other)
    ]
    places = []
    for number in range(2):
        _, diagram = qualitative_figure(examples, number, Matching.MANY_TO_ONE).axes
        places.append({text.get_text(): text.get_position() for text in diagram.texts if text.get_visible()})
    shared = {"man", "horse", "dog", "riding", "under"}
    assert places[0].keys() == shared | {"near"} and places[1].keys() == shared | {"cat", "behind"}
    assert all(places[0][name] == places[1][name] for name in shared)


def figure_of(points, title=""):
    metrics = {name: [{"R@100": x, "mR@100": y} for x, y in seeds] for name, seeds in points.items()}
    return trade_off_figure(metrics, {}, colours_of(points), 100, title)


@pytest.mark.parametrize("seed", range(3))
def test_no_error_bar_strikes_through_a_label(seed):
    rng = np.random.default_rng(seed)
    [axes] = figure_of({f"method {number}": rng.uniform(0.3, 0.5, (3, 2)) for number in range(6)}).axes
    bars = [bar for lines in axes.findobj(LineCollection) for bar in lines.get_segments()]
    assert len(bars) == 12 and len(axes.texts) == 6
    for bar in bars:
        line = Path(axes.transData.transform(bar))
        assert not any(line.intersects_bbox(label.get_window_extent(), filled=False) for label in axes.texts)


def test_a_long_title_is_whole_and_the_axes_stay_within_percentages():
    figure = figure_of({"a": [(1, 1)], "b": [(0, 0)]}, "PredCls on a test set with a long name, " * 4)
    [axes] = figure.axes
    assert axes.get_xlim() == axes.get_ylim() == (0, 100)
    assert all(figure.bbox.contains(*corner) for corner in axes.title.get_window_extent().corners())


def test_a_file_is_named_for_what_it_shows_whatever_the_order():
    texts = ["loss 甲", "loss 乙", f"loss {'x' * 200} lambda 0.03", f"loss {'x' * 200} lambda 0.08", "Trade off"]
    names = file_names(texts)
    assert len(set(names)) == 5 and names == file_names(texts[::-1])[::-1]
    assert names[2].endswith("x_lambda_0_03") and len(names[2]) <= 120 and names[4] == "trade_off"
