"""Prints the scene graph of a photograph, with ONNX Runtime and without torch.

python onnx_example.py EXPORTED_FOLDER photo.jpg
"""

import json
import os
import sys
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or ONNX Runtime reports its use, from its import on

import numpy as np
import onnxruntime
from pixels import as_shown, open_image  # pixels.py is exported beside this file


class SceneGraphs:
    def __init__(self, folder: Path):
        self.detector = onnxruntime.InferenceSession(folder / "detector.onnx")
        self.relations = onnxruntime.InferenceSession(folder / "relations.onnx")
        self.names = json.loads((folder / "config.json").read_text(encoding="utf-8"))["default_names"]

    def __call__(self, image: np.ndarray) -> list[tuple[str, str, str, float]]:
        """Subject, predicate, object and score, best first, for an [H, W, 3] uint8 RGB image."""
        fields = [output.name for output in self.detector.get_outputs()]
        objects = dict(zip(fields, self.detector.run(fields, {"image": image}), strict=True))
        height, width, _ = image.shape
        inputs = {"image_size": np.array([width, height], np.float32), **objects}
        triplets, scores = self.relations.run(["triplets", "triplet_scores"], inputs)

        # Labels and predicates count from 1. objects["boxes"] has each object's corners, in pixels.
        classes = [self.names["object_classes"][label - 1] for label in objects["labels"]]
        predicates = self.names["predicate_classes"]
        return [
            (classes[subject], predicates[predicate - 1], classes[object_], float(score))
            for (subject, predicate, object_), score in zip(triplets, scores, strict=True)
        ]


if __name__ == "__main__":
    folder, photograph = sys.argv[1:]
    with open(photograph, "rb") as file:
        image = np.array(as_shown(open_image(file)))
    for subject, predicate, object_, score in SceneGraphs(Path(folder))(image)[:10]:
        print(f"{subject} {predicate} {object_}: {score:.3f}")
