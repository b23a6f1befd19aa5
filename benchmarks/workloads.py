"""A full-width model, loaded as `sgg test` loads it, and the work to time on it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from yacs.config import CfgNode

from benchmarks import inputs
from maskrcnn_benchmark.checkpoint.files import Origin, read_checkpoint
from maskrcnn_benchmark.config.loading import load_config
from maskrcnn_benchmark.data.json_format import read_json_split
from maskrcnn_benchmark.data.loader import InferenceBatches
from maskrcnn_benchmark.data.statistics import count_statistics
from maskrcnn_benchmark.engine import build_data
from maskrcnn_benchmark.engine.build_system import load_system
from maskrcnn_benchmark.engine.optimisation import Optimiser, Schedule
from maskrcnn_benchmark.engine.runtime import Runtime, start_runtime
from maskrcnn_benchmark.engine.systems import System
from maskrcnn_benchmark.engine.training import TrainingState, take_step
from maskrcnn_benchmark.structures.annotations import Split

RELATION = "MODEL.ROI_RELATION_HEAD"
SGDET = [f"{RELATION}.USE_GT_BOX", "False", f"{RELATION}.USE_GT_OBJECT_LABEL", "False"]
_PREDICTORS = {"motif": "MotifPredictor", "vctree": "VCTreePredictor", "causal": "CausalAnalysisPredictor"}


@dataclass(frozen=True)
class Workload:
    """Each call does one batch of all its images. They are read and resized beforehand, as loader workers would."""

    cfg: CfgNode
    split: Split
    system: System
    runtime: Runtime

    def inference(self) -> Callable[[], object]:
        source = build_data.build_source(self.cfg, self.split, self.split.vocabulary, training=False)
        batch = InferenceBatches(source, len(self.split))[0]
        batch = batch.pin_memory() if self.runtime.device.type == "cuda" else batch

        def predict() -> object:
            with torch.no_grad(), self.runtime.autocast():
                return self.system.eval().predict(batch)

        return predict

    def training_step(self) -> Callable[[], object]:
        source = build_data.build_training_source(self.cfg, self.split, self.split.vocabulary)
        batch, solver = build_data.build_training_batches(self.cfg, source, self.system.stats)[0], self.cfg.SOLVER
        batch = batch.pin_memory() if self.runtime.device.type == "cuda" else batch
        state = TrainingState(
            self.system,
            Optimiser(solver, self.system, self.runtime),
            Schedule(solver),
            Origin(None, {}, True, None),
            None,
        )
        return lambda: take_step(self.system.train(), state, batch, 1e-3, len(self.split), self.runtime, stop=False)


@contextmanager
def workload(folder: Path, head: str, images: int, overrides: Sequence[str]) -> Iterator[Workload]:
    settings = [f"{RELATION}.PREDICTOR", _PREDICTORS[head], "SOLVER.IMS_PER_BATCH", str(images), *overrides]
    cfg = load_config("configs/e2e_relation_X_101_32_8_FPN_1x.yaml", settings)
    split = read_json_split(inputs.dataset(folder, images))
    with start_runtime(cfg) as runtime:
        system = load_system(
            cfg, count_statistics(split), read_checkpoint(inputs.checkpoint(folder, head)), runtime.device
        )
        yield Workload(cfg, split, system, runtime)
