"""The vectorised evaluator on random scenes, against plain loops and against pycocotools."""

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from maskrcnn_benchmark.evaluation.evaluator import Evaluator
from maskrcnn_benchmark.structures.annotations import ImageRecord, Split, Task
from maskrcnn_benchmark.structures.prediction import Prediction
from maskrcnn_benchmark.structures.vocabulary import Vocabulary

VOCABULARY = Vocabulary(("a", "b"), ("p", "q", "r"))


def scene(rng, name):
    corners = rng.integers(0, 12, (rng.integers(2, 7), 2))
    boxes = np.hstack([corners, corners + rng.integers(6, 14, corners.shape)]).astype(np.float32)
    labels = rng.integers(1, 3, len(boxes))
    relations = np.column_stack([rng.integers(len(boxes), size=(5, 2)), rng.integers(1, 4, 5)])
    copied = rng.integers(len(boxes), size=rng.integers(0, 15))
    pairs = rng.permutation(np.argwhere(~np.eye(len(copied), dtype=bool)))
    found = boxes[copied] + rng.integers(-2, 3, (len(copied), 4))
    prediction = Prediction(
        found, labels[copied], rng.random(len(copied)).round(1) + 0.1, pairs, rng.random((len(pairs), 4))
    )
    return ImageRecord(name, 40, 40, boxes, labels, relations), prediction


def evaluated(seed):
    rng = np.random.default_rng(seed)
    records, predictions = zip(*(scene(rng, str(number)) for number in range(6)), strict=True)
    evaluator = Evaluator(Split.of("random", VOCABULARY, records), Task.SGDET)
    for image in rng.permutation(len(records)):
        evaluator.add(image, predictions[image])
    return records, predictions, evaluator.result()["metrics"]


def pixels(box):
    return {(x, y) for x in range(int(box[0]), int(box[2]) + 1) for y in range(int(box[1]), int(box[3]) + 1)}


def naive_recalled(record, prediction, constrained, k):
    def finds(true, found):
        a, b = pixels(record.boxes[true]), pixels(prediction.boxes[found])
        return record.labels[true] == prediction.labels[found] and len(a & b) >= 0.5 * len(a | b)

    found = {
        (true, row) for true in range(len(record.boxes)) for row in range(len(prediction.boxes)) if finds(true, row)
    }
    triplets = []
    for (s, o), row in zip(prediction.pairs, prediction.predicate_scores, strict=True):
        of_pair = [(prediction.scores[s] * prediction.scores[o] * row[p], s, o, p) for p in (1, 2, 3)]
        triplets += [max(of_pair)] if constrained else of_pair
    best = (triplets if constrained else sorted(triplets, reverse=True))[:k]
    return [any((s, i) in found and (o, j) in found and p == q for _, i, j, q in best) for s, o, p in record.relations]


@pytest.mark.parametrize("seed", range(8))
def test_recalls(seed):
    records, predictions, metrics = evaluated(seed)
    for prefix, k in [("", 20), ("", 100), ("ng-", 20), ("ng-", 100)]:
        image_recalls = []
        predicate_recalls = {1: [], 2: [], 3: []}
        for record, prediction in zip(records, predictions, strict=True):
            hits = np.array(naive_recalled(record, prediction, constrained=not prefix, k=k))
            image_recalls.append(hits.mean())
            _, _, predicates = record.relations.T
            for predicate in set(predicates):
                predicate_recalls[predicate].append(hits[predicates == predicate].mean())
        mean_recall = np.mean([np.mean(recalls) if recalls else 0 for recalls in predicate_recalls.values()])
        assert metrics[f"{prefix}R@{k}"] == pytest.approx(np.mean(image_recalls))
        assert metrics[f"{prefix}mR@{k}"] == pytest.approx(mean_recall)


@pytest.mark.parametrize("seed", range(8))
def test_detection_map(seed):
    records, predictions, metrics = evaluated(seed)

    def entries(images):
        for image, objects in enumerate(images):
            scores = getattr(objects, "scores", np.ones(len(objects.labels)))
            for (x1, y1, x2, y2), label, score in zip(
                objects.boxes.tolist(), objects.labels.tolist(), scores, strict=True
            ):
                box = [x1, y1, x2 - x1 + 1, y2 - y1 + 1]
                yield {"image_id": image, "category_id": label, "bbox": box, "score": score, "area": 1, "iscrowd": 0}

    truth = COCO()
    annotations = [entry | {"id": number} for number, entry in enumerate(entries(records), 1)]
    images = [{"id": number} for number in range(len(records))]
    truth.dataset = {"info": {}, "images": images, "categories": [{"id": 1}, {"id": 2}], "annotations": annotations}
    truth.createIndex()
    oracle = COCOeval(truth, truth.loadRes(list(entries(predictions))), "bbox")
    oracle.evaluate()
    oracle.accumulate()
    assert metrics["mAP@0.5"] == pytest.approx(oracle.eval["precision"][0, :, :, 0, -1].mean(), abs=1e-9)
