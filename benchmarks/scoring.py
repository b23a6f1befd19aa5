"""The time of `sgg score`, start-up included, on made-up output of other models.

python -m benchmarks.scoring FOLDER own_boxes 26000      200 triplets an image as RelTR gives them; the file takes 7 GB
python -m benchmarks.scoring FOLDER named 26000          the same as a list, with one predicate and one score for each
python -m benchmarks.scoring FOLDER answers 26000        a language model's text, with 15 objects and 30 triplets
python -m benchmarks.scoring FOLDER masks 2000           100 masks of 640 x 480 pixels an image, under both matchings
"""

import json
import resource
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools import mask as coco

from maskrcnn_benchmark.common.files import write_json
from maskrcnn_benchmark.structures.vg150 import VG150

_WIDTH, _HEIGHT = 640, 480
_OBJECTS, _RELATIONS = 15, 8
_DISTINCT = 100  # images, which then repeat under other ids

Fields = dict[str, Any]


def true_image(rng: np.random.Generator) -> Fields:
    sides = rng.integers(40, (_WIDTH // 2, _HEIGHT // 2), (_OBJECTS, 2))
    corners = rng.integers(0, (_WIDTH, _HEIGHT) - sides)
    relations = np.column_stack([_pairs(rng, _OBJECTS, _RELATIONS), rng.integers(1, 51, _RELATIONS)])
    boxes, labels = np.hstack([corners, corners + sides]), rng.integers(1, 20, _OBJECTS)
    return {"boxes": boxes.tolist(), "labels": labels.tolist(), "relations": relations.tolist()}


def _pairs(rng: np.random.Generator, objects: int, count: int) -> np.ndarray:
    return rng.permutation(np.argwhere(~np.eye(objects, dtype=bool)))[:count]


def with_scores(rng: np.random.Generator, image: Fields, num_boxes: int, pairs: np.ndarray) -> Fields:
    """Boxes that are scattered around the true ones, a fifth of them with another label. Floats have all digits."""
    near = rng.integers(_OBJECTS, size=num_boxes)
    labels = np.where(rng.random(num_boxes) < 0.8, np.array(image["labels"])[near], rng.integers(1, 151, num_boxes))
    shares = rng.random((len(pairs), VG150.num_predicates), "f4") ** 8
    return {
        "bbox": (np.array(image["boxes"], "f4")[near] + rng.normal(0, 4, (num_boxes, 4)).astype("f4")).tolist(),
        "bbox_labels": labels.tolist(),
        "bbox_scores": rng.random(num_boxes, "f4").tolist(),
        "rel_pairs": pairs.tolist(),
        "rel_all_scores": (shares / shares.sum(1, keepdims=True)).tolist(),
    }


def own_boxes(rng: np.random.Generator, image: Fields) -> Fields:
    return with_scores(rng, image, 400, np.arange(400).reshape(2, 200).T)


def named(rng: np.random.Generator, image: Fields) -> list[Fields]:
    graph = own_boxes(rng, image)
    names, boxes = [VG150.objects[label - 1] for label in graph["bbox_labels"]], graph["bbox"]
    return [
        {"subject": names[subject], "predicate": rng.choice(VG150.predicates), "object": names[object_]}
        | {"subject_box": boxes[subject], "object_box": boxes[object_], "score": rng.random()}
        for subject, object_ in graph["rel_pairs"]
    ]


def answers(rng: np.random.Generator, image: Fields) -> str:
    ids = [f"{VG150.objects[label - 1]}.{row}" for row, label in enumerate(image["labels"])]
    objects = [{"id": name, "bbox": box} for name, box in zip(ids, image["boxes"], strict=True)]
    relationships = [
        {"subject": ids[subject], "predicate": rng.choice(VG150.predicates), "object": ids[object_]}
        for subject, object_ in _pairs(rng, _OBJECTS, 30)
    ]
    return f"```json\n{json.dumps({'objects': objects, 'relationships': relationships})}\n```"


def masks(rng: np.random.Generator, image: Fields) -> Fields:
    """It also gives the image its masks."""
    image["masks"] = _diamonds(image["boxes"])
    graph = with_scores(rng, image, 100, _pairs(rng, 100, 100))
    return graph | {"masks": _diamonds(graph["bbox"])}


def _diamonds(boxes: list[list[float]]) -> list[Fields]:
    polygons = []
    for left, top, right, bottom in boxes:
        x, y = (left + right) / 2, (top + bottom) / 2
        polygons.append([left, y, x, top, right, y, x, bottom])
    return [code | {"counts": code["counts"].decode()} for code in coco.frPyObjects(polygons, _HEIGHT, _WIDTH)]


def main() -> None:
    folder, kind, count = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])
    truth, predictions = folder / "truth.json", folder / "predictions.json"
    rng = np.random.default_rng(0)
    images = [true_image(rng) | {"width": _WIDTH, "height": _HEIGHT} for _ in range(_DISTINCT)]
    model = {"own_boxes": own_boxes, "named": named, "answers": answers, "masks": masks}[kind]
    texts = [json.dumps(model(rng, image)) for image in images]
    write_json(truth, {**VG150.as_json(), "images": [images[n % _DISTINCT] | {"id": n} for n in range(count)]}, None)
    with predictions.open("w") as file:
        file.writelines(f'{"," if n else "{"}\n"{n}": {texts[n % _DISTINCT]}' for n in range(count))
        file.write("}")

    command = [sys.executable, "-m", "maskrcnn_benchmark", "score", "--task", "sgdet"]
    command += ["--ground-truth", str(truth), "--predictions", str(predictions)]
    for options in [["--masks"], ["--masks", "--matching", "one_to_one"]] if kind == "masks" else [[]]:
        began = time.perf_counter()
        subprocess.run(command + options, check=True, stdout=subprocess.DEVNULL)
        megabytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
        print(*options, f"{time.perf_counter() - began:.1f} s, {megabytes:.0f} MB")


if __name__ == "__main__":
    main()
