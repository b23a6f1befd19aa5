"""Fits the ready model's calibration on the validation photographs, and writes it into the model's config.json.

python scripts/calibrate_ready_model.py datasets maskrcnn_benchmark/ready_model
"""

import argparse
from dataclasses import asdict, replace
from pathlib import Path

from maskrcnn_benchmark import Predictor
from maskrcnn_benchmark.checkpoint.model_folder import CONFIG_FILE
from maskrcnn_benchmark.common.files import read_json, write_json
from maskrcnn_benchmark.data.readers.json_format import read_json_split
from maskrcnn_benchmark.evaluation.calibrating import Calibrator

VALIDATION = ("vrd_photos/val.json", "more_photos/vg_val.json", "more_photos/gqa_val.json")
# The fitted thresholds suit the annotations, which leave out much that is true. These suit a language model's
# judgement of 587 relations on 78 of the same photographs.
THRESHOLDS = {"least_object": 0.25, "least_relation": 0.08, "least_pair": 0.15}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("model", type=Path)
    arguments = parser.parse_args()

    calibrator = Calibrator()
    for file in VALIDATION:
        split = read_json_split(arguments.data / file)
        predictor = Predictor(arguments.model, classes=split.vocabulary.objects, predicates=split.vocabulary.predicates)
        for record in split:
            [predicted] = predictor.stream(record.file)
            calibrator.add(record, predicted.prediction)
    calibration = replace(calibrator.fit(), **THRESHOLDS)
    print(calibration)
    config = arguments.model / CONFIG_FILE
    write_json(config, read_json(config) | {"calibration": asdict(calibration)})


if __name__ == "__main__":
    main()
