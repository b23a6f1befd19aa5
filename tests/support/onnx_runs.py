"""Running the graphs of an exported folder, and comparing them with the model."""

import numpy as np
import onnxruntime
import pytest


def run_onnx(folder, image, count=None):
    """The objects, and the score of each triplet. With a `count`, of only that many of the detections."""
    detector, relations = (onnxruntime.InferenceSession(folder / name) for name in ("detector.onnx", "relations.onnx"))
    fields = [output.name for output in detector.get_outputs()]
    objects = {name: rows[:count] for name, rows in zip(fields, detector.run(None, {"image": image}), strict=True)}
    triplets, scores, _, confidences = relations.run(None, {"image_size": np.float32(image.shape[1::-1]), **objects})
    assert (np.diff(scores) <= 0).all()
    return objects | {"scores": confidences}, dict(zip(map(tuple, triplets.tolist()), scores.tolist(), strict=True))


def assert_same_graph(predictor, graph, objects, triplets):
    names = predictor.vocabulary
    assert [names.objects[label - 1] for label in objects["labels"]] == [node.name for node in graph.objects]
    boxes = np.reshape([node.box for node in graph.objects], (-1, 4))
    np.testing.assert_allclose(objects["boxes"], boxes, atol=1e-3 * max(graph.width, graph.height))
    np.testing.assert_allclose(objects["scores"], [node.score for node in graph.objects], atol=1e-3)
    expected = {
        (edge.subject, names.predicates.index(edge.predicate) + 1, edge.object): edge.score for edge in graph.relations
    }
    assert triplets == pytest.approx(expected, abs=1e-3)
    assert triplets == pytest.approx(expected, rel=0.02, abs=0)  # small scores would pass the first check anyway
