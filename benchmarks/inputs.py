"""What the benchmarks run on: the reference cases' weights, and seeded images and predictions."""

import json
import runpy
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from maskrcnn_benchmark.common.files import atomic_path, write_json
from maskrcnn_benchmark.structures.annotations import ImageRecord
from maskrcnn_benchmark.structures.prediction import Prediction
from maskrcnn_benchmark.structures.vg150 import VG150

_MODELS = Path(__file__).parents[1] / "tests/reference/models"
WIDTH, HEIGHT = 800, 600
_MIXED_WIDTHS = (800, 1000, 900, 800, 850, 950)
BOXES, RELATIONS, DETECTIONS = 15, 8, 80


def checkpoint(folder: Path, head: str) -> Path:
    """A file in upstream's layout, 1.4 GB; `head` names a manifest."""
    path = folder / f"{head}.pth"
    if not path.exists():
        build_weights, state = runpy.run_path(str(_MODELS / "weights.py"))["build_weights"], {}
        for name in ("detector", "extractors", head):
            arrays = build_weights(json.loads((_MODELS / f"manifests/{name}.json").read_text()), "golden-1")
            state |= {key: torch.from_numpy(array) for key, array in arrays.items()}
        with atomic_path(path) as partial:
            torch.save({"model": state}, partial)
    return path


def drawing() -> np.ndarray:
    """[600, 800, 3] the picture of the reference cases."""
    return np.array(Image.open(_MODELS / "wide.png").convert("RGB").resize((WIDTH, HEIGHT)))


def dataset(folder: Path, images: int, mixed_sizes: bool = False) -> Path:
    """The drawing, rolled sideways by another amount for each image. Mixed sizes repeat its left part on the right."""
    rng, records = np.random.default_rng(0), []
    for number in range(images):
        width = _MIXED_WIDTHS[number % len(_MIXED_WIDTHS)] if mixed_sizes else WIDTH
        pixels = np.tile(np.roll(drawing(), 37 * number, axis=1), (1, 2, 1))[:, :width]
        Image.fromarray(pixels).save(folder / f"{number}.png")
        record = _record(rng, number)
        annotations = {name: getattr(record, name).tolist() for name in ("boxes", "labels", "relations")}
        records.append({"id": number, "file": f"{number}.png", "width": width, "height": HEIGHT, **annotations})
    content = {**VG150.as_json(), "images": records}
    write_json(folder / "images.json", content)
    return folder / "images.json"


def predictions(images: int, detected: bool) -> Iterator[tuple[ImageRecord, Prediction]]:
    """Random scores for all pairs: of the true boxes, or of 80 detections scattered around them."""
    rng = np.random.default_rng(0)
    for number in range(images):
        record = _record(rng, number)
        boxes, labels, scores = record.boxes, record.labels, np.ones(BOXES, np.float32)
        if detected:
            near = rng.integers(BOXES, size=DETECTIONS)
            boxes, scores = boxes[near] + rng.normal(0, 6, (DETECTIONS, 4)).astype("f4"), rng.random(DETECTIONS, "f4")
            labels = np.where(rng.random(DETECTIONS) < 0.5, labels[near], rng.integers(1, 151, DETECTIONS))
        pairs = np.argwhere(~np.eye(len(boxes), dtype=bool))
        shares = rng.random((len(pairs), VG150.num_predicates), "f4") ** 8
        yield record, Prediction(boxes, labels, scores, pairs, shares / shares.sum(1, keepdims=True)).ranked()


def _record(rng: np.random.Generator, number: int) -> ImageRecord:
    sides = rng.integers(40, (WIDTH // 2, HEIGHT // 2), (BOXES, 2))
    corners = rng.integers(0, (WIDTH, HEIGHT) - sides)
    pairs = rng.permutation(np.argwhere(~np.eye(BOXES, dtype=bool)))[:RELATIONS]
    relations = np.column_stack([pairs, rng.integers(1, VG150.num_predicates, RELATIONS)])
    boxes = np.hstack([corners, corners + sides]).astype(np.float32)
    return ImageRecord(str(number), WIDTH, HEIGHT, boxes, rng.integers(1, VG150.num_objects, BOXES), relations)
