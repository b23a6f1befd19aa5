"""Finishes a trained ready model in its folder: adds a few everyday classes by name, and fits the calibration.

python scripts/finish_ready_model.py datasets maskrcnn_benchmark/ready_model
"""

import argparse
from dataclasses import asdict, replace
from pathlib import Path

import torch

from maskrcnn_benchmark import Predictor
from maskrcnn_benchmark.assembly.loader import config_for_weights
from maskrcnn_benchmark.checkpoint.model_folder import CONFIG_FILE, write_model_folder
from maskrcnn_benchmark.common.devices import Runtime
from maskrcnn_benchmark.common.files import read_json, write_json
from maskrcnn_benchmark.data.readers.json_format import read_json_split
from maskrcnn_benchmark.evaluation.calibrating import Calibrator
from maskrcnn_benchmark.inference.export.slim import slim_checkpoint
from maskrcnn_benchmark.inference.prediction import Setup, WantedNames
from maskrcnn_benchmark.structures.vocabulary import absent_names

# The classes of COCO for which the training data has no name, and which would be called something else.
UNTRAINED_CLASSES = (
    *("baseball bat", "carrot", "hot dog", "microwave", "parking meter", "remote control"),
    *("sandwich", "scissors", "spoon", "teddy bear", "toothbrush", "wine glass"),
)
VALIDATION = ("vrd_photos/val.json", "more_photos/vg_val.json", "more_photos/gqa_val.json")
# The fitted thresholds suit the annotations, which leave out much that is true. These suit a language model's
# judgement of 891 relations on the same photographs.
THRESHOLDS = {"least_object": 0.25, "least_relation": 0.08, "least_pair": 0.15}


def add_classes(folder: Path) -> None:
    """With their vectors in the folder, the default names need no text encoder."""
    checkpoint, cfg = config_for_weights(str(folder), None, [])
    setup = Setup.of(checkpoint, cfg, WantedNames())
    known, default = setup.of_weights, setup.names
    all_names = replace(known, objects=(*known.objects, *absent_names(UNTRAINED_CLASSES, known.objects)))
    default = replace(default, objects=tuple(sorted({*default.objects, *UNTRAINED_CLASSES})))
    model = setup.load(Runtime(torch.device("cpu"))).for_names(all_names)
    write_model_folder(folder, slim_checkpoint(cfg, model, checkpoint, default))


def calibrate(folder: Path, data: Path) -> None:
    calibrator = Calibrator()
    for file in VALIDATION:
        split = read_json_split(data / file)
        predictor = Predictor(folder, classes=split.vocabulary.objects, predicates=split.vocabulary.predicates)
        for record in split:
            [predicted] = predictor.stream(record.file)
            calibrator.add(record, predicted.prediction)
    calibration = replace(calibrator.fit(), **THRESHOLDS)
    print(calibration)
    write_json(folder / CONFIG_FILE, read_json(folder / CONFIG_FILE) | {"calibration": asdict(calibration)})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("model", type=Path)
    arguments = parser.parse_args()
    add_classes(arguments.model)
    calibrate(arguments.model, arguments.data)


if __name__ == "__main__":
    main()
