"""Relation heads at their default, published widths, on 100 detections and all their pairs. Run it on a quiet machine.

python -m benchmarks.heads [PREDICTOR ...]
"""

import argparse
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import measure
from maskrcnn_benchmark.assembly.spec import model_spec
from maskrcnn_benchmark.config.loading import load_config
from maskrcnn_benchmark.extend import Batch, DatasetStats, Detections, Pyramid, Scene
from maskrcnn_benchmark.modeling.perception.objects import detected_objects
from maskrcnn_benchmark.modeling.relation.fusion import PriorFusion
from maskrcnn_benchmark.modeling.relation.pairs import ALL_PAIRS
from maskrcnn_benchmark.structures.batch import Sample
from maskrcnn_benchmark.structures.vg150 import VG150

_BOXES = 100
_SIDE = 640
_WIDTH = 256  # of the object features and of the scene's map, as REACT++ has them
_RELATION = "MODEL.ROI_RELATION_HEAD"


def head_on_random_scene(name: str) -> Callable[[], object]:
    """One pass of the head alone. Its features are ready, so no perception is timed."""
    settings = {
        "MODEL.RELATION_ON": True,
        "MODEL.ROI_BOX_HEAD.MLP_HEAD_DIM": _WIDTH,
        f"{_RELATION}.USE_GT_BOX": False,
        f"{_RELATION}.PREDICTOR": name,
    }
    cfg = load_config(None, [str(word) for setting in settings.items() for word in setting])
    spec = model_spec(cfg, DatasetStats.unknown(VG150)).relations
    assert spec is not None
    head = spec.head.build(replace(spec.head_spec, scene_dim=_WIDTH)).eval().requires_grad_(False)
    fusion = PriorFusion(spec.fusion, spec.head_spec.stats, spec.head_spec.embed_dim, None)

    rng = np.random.default_rng(0)
    corners = np.sort(rng.uniform(0, _SIDE - 1, (_BOXES, 2, 2)), axis=1)
    boxes = corners.reshape(_BOXES, 4).astype(np.float32)
    labels = rng.integers(1, VG150.num_objects, _BOXES)
    batch = Batch((Sample("random", (_SIDE, _SIDE), None, boxes, labels, np.zeros((0, 3), np.int64)),))
    found = Detections(boxes, labels, rng.random(_BOXES, np.float32))
    objects = detected_objects(batch, [found], VG150.num_objects, torch.device("cpu"))
    pairs = ALL_PAIRS(objects, fusion.related_share)

    features = torch.randn(_BOXES, _WIDTH)
    unions = torch.randn(len(pairs), head.union_dim or _WIDTH)
    maps = Pyramid([[torch.randn(_SIDE // 32, _SIDE // 32, _WIDTH)]], [1 / 32])
    scene = Scene(objects, pairs, lambda: features, lambda: unions, fusion, [None], maps, step=0, annotations=None)
    return lambda: head(scene)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("heads", nargs="*", default=["LightPredictor", "REACTPlusPlusPredictor"])
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads")
    first = 0.0
    for name in parser.parse_args().heads:
        work = head_on_random_scene(name)
        taken = measure.seconds(work, 15, warm_ups=3)
        first = first or taken
        with FlopCounterMode(display=False) as counter:
            work()
        operations = counter.get_total_flops() / 2e9
        print(f"{name}: {1000 * taken:.1f} ms, {taken / first:.1f} times the first; {operations:.2f} G MAC")


if __name__ == "__main__":
    main()
