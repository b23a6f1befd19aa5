"""Tables, pictures and the terminal show one graph, with the calibration that validation has fitted."""

import csv
import re

import numpy as np
import pytest
from helpers import NO_PIXELS, read, sgg, tiny, write

from maskrcnn_benchmark import InputError, Predictor
from maskrcnn_benchmark.drawing import graphs as drawing

BOXES = [[10, 40, 257, 265], [200, 160, 302, 252], [20, 420, 200, 500]]
LABELS = ["person", "skateboard", "car"]


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_an_empty_graph_is_said_to_be_empty(tmp_path):
    image = {"id": "a", "width": 332, "height": 512, "boxes": BOXES, "labels": LABELS}
    given = write(tmp_path / "a.json", {"images": [image]})
    printed = sgg("predict", "--input", given, "--output", tmp_path / "out", "--no-pictures", "--min-score", 2)
    assert "a\n  Nothing likely was found.\n" in printed


def test_the_ready_model_shows_the_main_action_everywhere(tmp_path, monkeypatch):
    """No predicate of the first two objects scores 0.3."""
    drawn, draw = [], drawing.draw_likely
    monkeypatch.setattr(drawing, "draw_likely", lambda *arguments: drawn.append(draw(*arguments)) or drawn[-1])
    image = {"id": "a", "width": 332, "height": 512, "boxes": BOXES, "labels": LABELS}
    printed = sgg("predict", "--input", write(tmp_path / "a.json", {"images": [image]}), "--output", tmp_path / "out")

    likely = Predictor()(np.zeros((512, 332, 3), np.uint8), BOXES, LABELS).likely()
    assert likely.sentences() == ["person 0 is riding skateboard 1.", "There is car 2."]
    score = likely.relations[0].score
    assert f"{score:.2f}  person 0 is riding skateboard 1." in printed and "1.00  There is car 2." in printed
    assert "not calibrated" not in printed
    [(on_photograph, in_diagram)] = [[[text.get_text() for text in axes.texts] for axes in each.axes] for each in drawn]
    assert on_photograph == ["person 0", "skateboard 1", "car 2"]
    assert in_diagram == [*(f"{label} (1.00)" for label in on_photograph), f"riding {score:.2f}"]

    [row] = rows_of(tmp_path / "out/triplets.csv")
    assert [row[key] for key in ("subject_id", "predicate", "object_id", "object_box")] == ["0", "riding", "1", "1"]
    assert float(row["score"]) == pytest.approx(score, abs=1e-4)
    assert [float(row[f"object_{corner}"]) for corner in ("x1", "y1", "x2", "y2")] == BOXES[1]
    objects = [(row["id"], row["name"], float(row["y2"])) for row in rows_of(tmp_path / "out/objects.csv")]
    assert objects == [("0", "person", 265), ("1", "skateboard", 252), ("2", "car", 500)]
    assert len(read(tmp_path / "out/predictions.json")["a"]["rel_pairs"]) == 6


def test_an_objects_id_is_its_given_place_after_a_threshold():
    graph = Predictor()(np.zeros((512, 332, 3), np.uint8), BOXES, LABELS, scores=[0.9, 0.01, 0.9], min_score=0.1)
    assert graph.labels() == ["person 0", "car 2"] and list(graph.to_networkx()) == [0, 2]


def test_a_graph_is_drawn_on_its_image_at_any_size_and_on_no_other():
    graph = Predictor()(np.zeros((512, 332, 3), np.uint8), BOXES, LABELS)
    assert Predictor.draw(graph, np.zeros((100, 65, 3), np.uint8)).width > 0
    with pytest.raises(InputError, match="of a 332x512 image, and this one is 512x332"):
        Predictor.draw(graph, np.zeros((332, 512, 3), np.uint8))


def test_two_spellings_of_one_name_are_named():
    with pytest.raises(InputError, match="'Car' and 'car' are one name"):
        Predictor(classes=["Car", "car", "person"])


def test_a_calibration_stays_with_its_model_and_holds_only_for_its_scorer(shapes, tmp_path):
    def calibration(weights, **overrides):
        image = np.zeros((96, 96, 3), np.uint8)
        return Predictor(weights, overrides=overrides)(image, [[0, 0, 9, 9]], ["disc"]).calibration

    sgg("train", "--skip-test", *tiny(shapes, tmp_path / "run", *NO_PIXELS, "SOLVER.TO_VAL", True))
    fitted = calibration(tmp_path / "run")
    assert fitted.images == len(read(shapes / "shapes/val.json")["images"]) and fitted.pair_shift != 0
    sgg("export", "--weights", tmp_path / "run", "--output", tmp_path / "exported")
    assert calibration(tmp_path / "exported") == fitted

    assert calibration(tmp_path / "run", **{"SCORER.NAME": "mixture"}).images == 0
    predict = ["predict", "--weights", tmp_path / "run", "--input", shapes / "shapes/test.json", "--no-pictures"]
    predict += ["--output", tmp_path / "out", "SCORER.NAME", "mixture"]
    printed = sgg(*predict, "--min-score", 1)
    assert "not calibrated" in printed and not rows_of(tmp_path / "out/triplets.csv")
    [advised] = re.findall(r"no likely relation: \d+ of \d+; --min-score (\S+) shows", printed)
    assert "no likely relation" not in sgg(*predict, "--min-score", advised) and rows_of(tmp_path / "out/triplets.csv")
