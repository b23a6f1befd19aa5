"""The vectorised evaluator on random scenes, against plain loops and against pycocotools."""

import numpy as np
import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torchvision.ops import box_iou

from maskrcnn_benchmark.evaluation.evaluator import Evaluator
from maskrcnn_benchmark.evaluation.matching import Matching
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


def evaluated(seed, matching=Matching.MANY_TO_ONE):
    rng = np.random.default_rng(seed)
    records, predictions = zip(*(scene(rng, str(number)) for number in range(6)), strict=True)
    evaluator = Evaluator(Split.of("random", VOCABULARY, records), Task.SGDET, matching=matching)
    for image in rng.permutation(len(records)):
        evaluator.add(image, predictions[image])
    result = evaluator.result()
    return records, predictions, result.metrics | {"PRank": result.predicate_rank, "ceiling": result.recall_ceiling}


def pixels(box):
    return {(x, y) for x in range(int(box[0]), int(box[2]) + 1) for y in range(int(box[1]), int(box[3]) + 1)}


def naive_many_to_one(record, prediction):
    """The (true, predicted) objects that match."""

    def finds(true, found):
        a, b = pixels(record.boxes[true]), pixels(prediction.boxes[found])
        return record.labels[true] == prediction.labels[found] and len(a & b) >= 0.5 * len(a | b)

    return {
        (true, row) for true in range(len(record.boxes)) for row in range(len(prediction.boxes)) if finds(true, row)
    }


def naive_one_to_one(record, prediction):
    ious = box_iou(torch.tensor(record.boxes).double(), torch.tensor(prediction.boxes).double().view(-1, 4)).tolist()
    best = {}  # by true object: the IoU and the row of the best prediction that has picked it
    for row, label in enumerate(prediction.labels):
        overlaps = [of_true[row] * (true == label) for of_true, true in zip(ious, record.labels, strict=True)]
        picked = overlaps.index(max(overlaps))
        if overlaps[picked] > best.get(picked, (0.5,))[0]:
            best[picked] = (overlaps[picked], row)
    return {(true, row) for true, (_, row) in best.items()}


NAIVE = {Matching.MANY_TO_ONE: naive_many_to_one, Matching.ONE_TO_ONE: naive_one_to_one}


def naive_recalled(record, prediction, found, constrained, k):
    triplets = []
    for (s, o), row in zip(prediction.pairs, prediction.predicate_scores, strict=True):
        of_pair = [(prediction.scores[s] * prediction.scores[o] * row[p], s, o, p) for p in (1, 2, 3)]
        triplets += [max(of_pair)] if constrained else of_pair
    best = (triplets if constrained else sorted(triplets, reverse=True))[:k]
    return [any((s, i) in found and (o, j) in found and p == q for _, i, j, q in best) for s, o, p in record.relations]


@pytest.mark.parametrize("matching", Matching)
@pytest.mark.parametrize("seed", range(8))
def test_pair_recall_and_predicate_rank(seed, matching):
    records, predictions, metrics = evaluated(seed, matching)
    pair_recalls, mean_places = [], []
    for record, prediction in zip(records, predictions, strict=True):
        found, first_row, places = NAIVE[matching](record, prediction), {}, {}
        for s, o, p in record.relations:
            rows = [row for row, (i, j) in enumerate(prediction.pairs) if (s, i) in found and (o, j) in found]
            first_row[s, o] = min(rows, default=999)
            if rows:
                scores = prediction.predicate_scores[rows[0]]
                places.setdefault(p, []).append(sum(score > scores[p] for score in scores[1:]))
        pair_recalls.append(np.mean([row < 20 for row in first_row.values()]))
        mean_places += [np.mean(of_predicate) for of_predicate in places.values()]
    assert metrics["pR@20"] == pytest.approx(np.mean(pair_recalls))
    assert metrics["PRank"] == pytest.approx(np.mean(mean_places))


@pytest.mark.parametrize(("matching", "recall"), [(Matching.MANY_TO_ONE, 1), (Matching.ONE_TO_ONE, 0)])
def test_a_duplicate_box_buys_a_second_guess_unless_matching_is_one_to_one(matching, recall):
    boxes = np.array([[0, 0, 20, 20], [20, 20, 39, 39], [0, 0, 20, 19]], np.float32)
    record = ImageRecord("0", 40, 40, boxes[:2], np.array([1, 2]), np.array([[0, 1, 2]]))
    guesses = Prediction(boxes, np.array([1, 2, 1]), np.ones(3), np.array([[0, 1], [2, 1]]), np.eye(4)[[1, 2]])
    evaluator = Evaluator(Split.of("one", VOCABULARY, [record]), Task.SGDET, matching=matching)
    evaluator.add(0, guesses)
    result = evaluator.result()
    assert (result.metrics["R@20"], result.metrics["pR@20"], result.matching) == (recall, 1, matching)


@pytest.mark.parametrize("matching", Matching)
@pytest.mark.parametrize("seed", range(20))
def test_recalls(seed, matching):
    records, predictions, metrics = evaluated(seed, matching)
    matches = [NAIVE[matching](record, prediction) for record, prediction in zip(records, predictions, strict=True)]
    for prefix, k in [("", 20), ("", 100), ("ng-", 20), ("ng-", 100)]:
        image_recalls = []
        predicate_recalls = {1: [], 2: [], 3: []}
        for record, prediction, found in zip(records, predictions, matches, strict=True):
            hits = np.array(naive_recalled(record, prediction, found, constrained=not prefix, k=k))
            image_recalls.append(hits.mean())
            _, _, predicates = record.relations.T
            for predicate in set(predicates):
                predicate_recalls[predicate].append(hits[predicates == predicate].mean())
        mean_recall = np.mean([np.mean(recalls) if recalls else 0 for recalls in predicate_recalls.values()])
        assert metrics[f"{prefix}R@{k}"] == pytest.approx(np.mean(image_recalls))
        assert metrics[f"{prefix}mR@{k}"] == pytest.approx(mean_recall)


@pytest.mark.parametrize("matching", Matching)
@pytest.mark.parametrize("seed", range(8))
def test_no_recall_is_above_the_ceiling(seed, matching):
    records, predictions, metrics = evaluated(seed, matching)
    shares = []
    for record, prediction in zip(records, predictions, strict=True):
        found = NAIVE[matching](record, prediction)
        pairs = {(s, o) for s, i in found for o, j in found if i != j}
        shares.append(np.mean([(s, o) in pairs for s, o, _ in record.relations]))
    assert metrics["ceiling"] == pytest.approx(np.mean(shares))
    assert metrics["R@100"] <= metrics["ceiling"] and metrics["ng-R@100"] <= metrics["ceiling"]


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
