"""The two files of Scene-Graph-Benchmark's TEST.CUSTUM_EVAL, with the conventions that its notebook expects."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from maskrcnn_benchmark.common.files import write_json
from maskrcnn_benchmark.evaluation.formats.json_predictions import json_entry, json_prediction_writer
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.annotations import ImageRecord, Split
from maskrcnn_benchmark.structures.prediction import Prediction

PREDICTIONS, INFO = "custom_prediction.json", "custom_data_info.json"


def write_custom_files(
    folder: Path,
    split: Split,
    predictions: Iterable[tuple[ImageRecord, Prediction]],
    resized_sizes: Sequence[tuple[int, int]],
) -> None:
    """Images are keyed by position. Boxes are in the resized image and sorted by score, and so are the pairs."""
    with json_prediction_writer(folder / PREDICTIONS) as write:
        for number, (record, prediction) in enumerate(predictions):
            boxes = box_ops.rescale(prediction.boxes, record.size, resized_sizes[number])
            prediction = replace(prediction, boxes=boxes).by_confidence()
            best_scores = prediction.predicate_scores[:, 1:].max(1)
            write(str(number), json_entry(prediction.with_pairs((-best_scores).argsort(kind="stable")), meaning={}))
    info = {
        "idx_to_files": split.file_names(),
        "ind_to_classes": ["__background__", *split.vocabulary.objects],
        "ind_to_predicates": ["__background__", *split.vocabulary.predicates],
    }
    write_json(folder / INFO, info)
