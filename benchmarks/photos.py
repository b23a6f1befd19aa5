"""The ready model's time for a photograph, the recall that each speed-up costs, and training from the cache.

python -m benchmarks.photos datasets/vrd_photos [speed] [variants] [cache]
"""

import argparse
import statistics
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from tabulate import tabulate

from benchmarks import measure
from maskrcnn_benchmark import Predictor
from maskrcnn_benchmark.assembly.data import build_training_batches, prepare_training_split
from maskrcnn_benchmark.assembly.loader import config_for_weights, new_model
from maskrcnn_benchmark.checkpoint.folder import READY
from maskrcnn_benchmark.common.devices import Runtime
from maskrcnn_benchmark.config.hub_models import with_revisions
from maskrcnn_benchmark.config.loading import load_config
from maskrcnn_benchmark.config.settings import training_settings
from maskrcnn_benchmark.data.readers.images import read_image
from maskrcnn_benchmark.data.readers.json_format import read_json_split
from maskrcnn_benchmark.data.statistics import count_statistics
from maskrcnn_benchmark.engine.optimisation import Optimiser
from maskrcnn_benchmark.evaluation.evaluator import Evaluator
from maskrcnn_benchmark.inference.prediction import WantedNames
from maskrcnn_benchmark.structures.annotations import ImageRecord, Split, Task
from maskrcnn_benchmark.structures.prediction import Prediction
from maskrcnn_benchmark.structures.vocabulary import Vocabulary
from maskrcnn_benchmark.workflows.export import run_export

CPU = {"MODEL.DEVICE": "cpu"}
_MORE_PHOTOGRAPHS = 65  # of the training split, which the ready model has not seen either. Validation has only 55
_ROUNDS = 5
_PHOTOGRAPHS_IN_A_ROUND = 4
_CACHED_PHOTOGRAPHS = 24

Predict = Callable[[ImageRecord], Prediction]


def speed(data: Path) -> str:
    """From the file to the named graph. A shared machine's speed drifts, so the unit is timed in every round."""
    split = read_json_split(data / "val.json")
    predictor = Predictor(overrides=CPU)
    predictor(split[0].file)
    network = predictor._model.perception.detector().network
    rows = []
    for first in range(0, _ROUNDS * _PHOTOGRAPHS_IN_A_ROUND, _PHOTOGRAPHS_IN_A_ROUND):
        files = [split[first + number].file for number in range(_PHOTOGRAPHS_IN_A_ROUND)]
        times = measure.seconds_by_stage(lambda files=files: [predictor(file) for file in files], {"detector": network})
        rows.append((times["detector"] / len(files), times["other"] / len(files), measure.unit_seconds(repeats=1)))
    detector, ours, unit = (statistics.median(column) for column in zip(*rows, strict=True))
    return (
        f"{detector + ours:.2f} s, {(detector + ours) / unit:.2f} units of {unit:.2f} s; the detector takes "
        f"{detector:.2f} s and all else {1000 * ours:.0f} ms, or {ours / detector:.3f} of that"
    )


def variants(data: Path) -> str:
    validation, training = (read_json_split(data / f"{name}.json") for name in ("val", "train"))
    more = [training[image] for image in range(_MORE_PHOTOGRAPHS)]
    split = Split.of("held out", validation.vocabulary, [*validation, *more])
    rows = []
    for side in (768, 672, 576):
        overrides = CPU | {"MODEL.HUB_DETECTOR.IMAGE_SIZE": side}
        predictor = Predictor(
            None, None, overrides, classes=split.vocabulary.objects, predicates=split.vocabulary.predicates
        )
        rows.append((f"torch, {side} pixels", *_time_and_recall(partial(_with_torch, predictor), split)))
    with tempfile.TemporaryDirectory() as folder:
        for name, predict in _onnx_variants(Path(folder), split.vocabulary).items():
            rows.append((name, *_time_and_recall(predict, split)))
    return "\n" + tabulate(rows, ["", "s", "R@20", "R@100", "mAP@0.5"], floatfmt=("", ".2f", ".1f", ".1f", ".1f"))


def _time_and_recall(predict: Predict, split: Split) -> tuple[float, ...]:
    evaluator, times = Evaluator(split, Task.SGDET), []
    for image, record in enumerate(split):
        start = measure.now()
        prediction = predict(record)
        times.append(measure.now() - start)
        evaluator.add(image, prediction)
    metrics = evaluator.result().metrics
    return statistics.median(times), *(100 * metrics[name] for name in ("R@20", "R@100", "mAP@0.5"))


def _with_torch(predictor: Predictor, record: ImageRecord) -> Prediction:
    graph, names = predictor(record.file), predictor.vocabulary
    return _prediction(
        boxes=[node.box for node in graph.objects],
        labels=[names.objects.index(node.name) + 1 for node in graph.objects],
        scores=[node.score for node in graph.objects],
        triplets=[(edge.subject, names.predicates.index(edge.predicate) + 1, edge.object) for edge in graph.relations],
        names=names,
    )


def _onnx_variants(folder: Path, names: Vocabulary) -> dict[str, Predict]:
    import onnxruntime
    from onnxruntime.quantization import quantize_dynamic

    run_export(*config_for_weights(READY, None, []), folder, WantedNames(names.objects, names.predicates), True)
    # Without `reduce_range`, sums of int8 products overflow on a CPU that has AVX2 and no VNNI.
    quantize_dynamic(
        folder / "detector.onnx",
        folder / "int8.onnx",
        op_types_to_quantize=["MatMul"],
        per_channel=True,
        reduce_range=True,
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # the two sessions share the cores
    relations = onnxruntime.InferenceSession(folder / "relations.onnx", options)

    def predict(detector: onnxruntime.InferenceSession, record: ImageRecord) -> Prediction:
        boxes, labels, scores = detector.run(None, {"image": np.array(read_image(record))})
        inputs = {"image_size": np.float32(record.size), "boxes": boxes, "labels": labels, "scores": scores}
        triplets, scores = relations.run(["triplets", "object_scores"], inputs)
        return _prediction(boxes, labels, scores, triplets[:100], names)

    files = {"ONNX Runtime": "detector.onnx", "ONNX Runtime, int8": "int8.onnx"}
    return {
        name: partial(predict, onnxruntime.InferenceSession(folder / file, options)) for name, file in files.items()
    }


def _prediction(
    boxes: Sequence, labels: Sequence, scores: Sequence, triplets: Sequence, names: Vocabulary
) -> Prediction:
    """Ranked triplets as the evaluator takes them."""
    rows = np.reshape(triplets, (-1, 3)).astype(np.int64)
    one_hot = np.eye(names.num_predicates)[rows[:, 1]]
    return Prediction(np.reshape(boxes, (-1, 4)), np.int64(labels), np.float32(scores), rows[:, [0, 2]], one_hot)


def cache(data: Path) -> str:
    """Whole training steps of photos.yaml, with the loading of their batches."""
    whole = read_json_split(data / "train.json")
    split = Split.of("train", whole.vocabulary, [whole[image] for image in range(_CACHED_PHOTOGRAPHS)])
    features = [
        "MODEL.HUB_DETECTOR.TOKENS",
        "True",
        "MODEL.BACKBONE.CONV_BODY",
        "timm/vit_small_patch14_dinov2.lvd142m",
    ]
    lines = []
    for name, overrides in (
        ("as shipped", []),
        ("with tokens and DINOv2", [*features, "MODEL.BACKBONE.IMAGE_SIZE", "336"]),
    ):
        with tempfile.TemporaryDirectory() as folder:
            uncached = _training_rate(split, [*overrides, "MODEL.FEATURE_CACHE.LIMIT_GB", "0"], steps=1, warm_ups=1)
            warm = _training_rate(split, [*overrides, "MODEL.FEATURE_CACHE.DIR", folder], steps=40, warm_ups=2)
            size = sum(file.stat().st_size for file in Path(folder).iterdir()) / len(split)
        lines.append(
            f"{name}: {uncached:.2f} images/s, and {warm:.0f} from the cache, {warm / uncached:.0f} times as many; "
            f"{size / 1000:.0f} kB an image"
        )
    return "\n" + "\n".join(lines)


def _training_rate(split: Split, overrides: list[str], steps: int, warm_ups: int) -> float:
    cfg = with_revisions(load_config("configs/photos.yaml", overrides), None)
    runtime, stats = Runtime(torch.device("cpu")), count_statistics(split)
    model = new_model(cfg, stats, runtime)
    model.start_training(stats)
    optimiser = Optimiser(training_settings(cfg).optimiser, model.train())
    batches = build_training_batches(cfg, prepare_training_split(cfg, split, split.vocabulary), stats)
    numbers = iter(range(steps + warm_ups))

    def step() -> None:
        losses = model.losses(batches.build(next(numbers)))
        optimiser.backward(sum(losses.values()))
        optimiser.step(1.0)

    return cfg.SOLVER.IMS_PER_BATCH / measure.seconds(step, steps, warm_ups)


SCENARIOS = {"speed": speed, "variants": variants, "cache": cache}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of vrd_photos")
    parser.add_argument("scenarios", nargs="*", help=f"of {', '.join(SCENARIOS)}; all by default")
    arguments = parser.parse_args()
    if unknown := set(arguments.scenarios) - SCENARIOS.keys():
        parser.error(f"no scenario {unknown.pop()}")
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads")
    for name in arguments.scenarios or SCENARIOS:
        print(f"{name}: {SCENARIOS[name](arguments.data)}", flush=True)


if __name__ == "__main__":
    main()
