"""The CPU scenarios of docs/performance.md, each in a process of its own. Run it on a quiet Linux machine.

python -m benchmarks.cpu [SCENARIO ...]

The model is ResNeXt-101-FPN at full width in float32, with the reference cases' synthetic weights, on decoded images of
600 x 800. SGDet has 80 boxes and all 6,320 pairs. PredCls has 15 boxes an image, and a training step has 2 images.
Scoring covers all metrics and mAP, on one thread. A time is the median of three runs after a warm-up.

Scene-Graph-Benchmark's column in docs/results/cpu_speed.csv is of one to three runs, by a harness that is not part of
this project. In cpu_stages.csv, a GMAC is a billion multiply-accumulates.
"""

import argparse
import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import torch
from tabulate import tabulate

from benchmarks import inputs, measure
from benchmarks.workloads import RELATION, SGDET, workload
from maskrcnn_benchmark.assembly.loader import new_model
from maskrcnn_benchmark.checkpoint.files import read_checkpoint
from maskrcnn_benchmark.common.devices import Runtime
from maskrcnn_benchmark.config.loading import load_config
from maskrcnn_benchmark.data.readers.json_format import read_json_split
from maskrcnn_benchmark.data.statistics import count_statistics
from maskrcnn_benchmark.evaluation.evaluator import Evaluator
from maskrcnn_benchmark.evaluation.formats.h5_predictions import prediction_writer
from maskrcnn_benchmark.evaluation.matching import LIST_LENGTH
from maskrcnn_benchmark.evaluation.zero_shot import ZeroShot
from maskrcnn_benchmark.modeling.models.spec import StartingWeights
from maskrcnn_benchmark.structures.annotations import Split, Task
from maskrcnn_benchmark.structures.vg150 import VG150

CPU = ["MODEL.DEVICE", "cpu"]
_TEST_IMAGES = 26_446


def inference(folder: Path, unit: float, head: str, overrides: list[str], stages: bool = False) -> str:
    with workload(folder, head, 1, [*CPU, *overrides]) as loaded:
        predict, memory = loaded.inference(), measure.PeakMemory()
        [graph] = predict()
        taken = measure.seconds(predict, 3, warm_ups=0)
        report = f"{taken:.2f} s, {taken / unit:.2f} units; {len(graph.boxes)} boxes, {len(graph.pairs):,} pairs; "
        report += f"{memory.gibibytes():.2f} GiB above the loaded model"
        return f"{report}\n{_stage_table(predict, loaded.model)}" if stages else report


def _stage_table(predict: Callable[[], object], model: torch.nn.Module) -> str:
    paths = {
        "body": "perception.backbone",
        "FPN": "perception.backbone.fpn",
        "RPN": "perception.rpn",
        "box head": "perception.box_head",
        "object features": "relation_model.object_features",
        "union: pooling": "relation_model.union_features",
        "union: 3x3 reduction": "relation_model.union_features.reduce",
        "union: masks": "relation_model.union_features.masks",
        "union: fc6, fc7": "relation_model.union_features.mlp",
        "head": "relation_model.head",
    }
    stages = measure.by_stage(predict, {name: model.get_submodule(path) for name, path in paths.items()})
    rows = [(name, taken, work / 1e9, work / 1e9 / taken) for name, (taken, work) in stages.items() if taken]
    return tabulate(rows, ["stage", "s", "G MAC", "G MAC/s"], floatfmt=("", ".2f", ".1f", ".0f"))


def training(folder: Path, unit: float, head: str, cached: bool = False) -> str:
    cache = ["MODEL.FEATURE_CACHE.DIR", str(folder / "cache"), "MODEL.FEATURE_CACHE.LIMIT_GB", str(int(cached))]
    with workload(folder, head, 2, [*CPU, *cache]) as loaded:
        taken = measure.seconds(loaded.training_step(), 3)
    return f"{taken:.2f} s, {taken / unit:.2f} units"


def scoring(folder: Path, unit: float, task: Task) -> str:
    records, graphs = zip(*inputs.predictions(200, task is Task.SGDET), strict=True)
    split = Split.of("random", VG150, records)
    seen = count_statistics(Split.of("half", VG150, records[::2])).seen_triplets.numpy()

    def score() -> None:
        evaluator = Evaluator(split, task, ZeroShot.unseen_in_training(VG150, seen))
        for image, graph in enumerate(graphs):
            evaluator.add(image, graph)
        evaluator.result()

    return f"{1000 * measure.seconds(score, 3) / len(split):.2f} ms an image"


def storage(folder: Path, unit: float) -> str:
    graphs, path = [graph for _, graph in inputs.predictions(50, True)], folder / "predictions.h5"
    memory = measure.PeakMemory()
    with prediction_writer(path, VG150, Task.SGDET) as write:
        for number in range(_TEST_IMAGES):
            write(str(number), graphs[number % len(graphs)].top(LIST_LENGTH))
    size = path.stat().st_size
    path.unlink()
    return f"{size / 1e9:.2f} GB on disk for {_TEST_IMAGES:,} images, {memory.gibibytes():.2f} GiB of memory"


def construction(folder: Path, unit: float) -> str:
    """Step 0 of VCTree: the detector is loaded, and the head initialised."""
    cfg = load_config("configs/paper/vctree/sgcls.yaml", [*CPU, "GLOVE_DIR", ""])
    stats, path = count_statistics(read_json_split(inputs.dataset(folder, 1))), inputs.checkpoint(folder, "vctree")
    start = time.perf_counter()
    detector = StartingWeights(read_checkpoint(path), stats.vocabulary, detector_only=True, has_same_counts=False)
    new_model(cfg, stats, Runtime(torch.device("cpu")), detector)
    return f"{time.perf_counter() - start:.1f} s"


SCENARIOS: dict[str, Callable[[Path, float], str]] = {
    "sgdet": partial(inference, head="motif", overrides=SGDET, stages=True),
    "sgdet_shortlist": partial(inference, head="motif", overrides=[*SGDET, "TEST.RELATION.PAIR_SHORTLIST", "1024"]),
    "sgdet_tde": partial(inference, head="causal", overrides=[*SGDET, f"{RELATION}.CAUSAL.EFFECT_TYPE", "TDE"]),
    "predcls": partial(inference, head="motif", overrides=[]),
    "train_motifs": partial(training, head="motif"),
    "train_motifs_cached": partial(training, head="motif", cached=True),
    "train_vctree": partial(training, head="vctree"),
    "train_vctree_cached": partial(training, head="vctree", cached=True),
    "score_predcls": partial(scoring, task=Task.PREDCLS),
    "score_sgdet": partial(scoring, task=Task.SGDET),
    "storage": storage,
    "construct_vctree": construction,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", help=f"of {', '.join(SCENARIOS)}; all by default")
    parser.add_argument("--folder", type=Path, default=Path("checkpoints/benchmarks"), help="takes 4.3 GB of weights")
    arguments = parser.parse_args()
    if unknown := set(arguments.scenarios) - SCENARIOS.keys():
        parser.error(f"no scenario {unknown.pop()}")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    unit, rate = measure.unit_seconds(), measure.matrix_product_rate()
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads; unit {unit:.2f} s; {rate / 1e9:.0f} G MAC/s")
    for name in arguments.scenarios or SCENARIOS:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            print(f"{name}: {process.submit(SCENARIOS[name], arguments.folder, unit).result()}", flush=True)


if __name__ == "__main__":
    main()
