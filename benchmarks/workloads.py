"""A full-width model, loaded as `sgg test` loads it, and the work to time on it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from yacs.config import CfgNode

from benchmarks import inputs
from maskrcnn_benchmark.assembly.data import build_training_batches, prepare_split, prepare_training_split
from maskrcnn_benchmark.assembly.loader import load_model, new_model
from maskrcnn_benchmark.checkpoint.content import Origin
from maskrcnn_benchmark.checkpoint.files import read_checkpoint
from maskrcnn_benchmark.common.devices import Runtime
from maskrcnn_benchmark.config.compatibility import KeptSettings
from maskrcnn_benchmark.config.loading import load_config
from maskrcnn_benchmark.config.settings import machine_settings, training_settings
from maskrcnn_benchmark.data.loader import InferenceBatches
from maskrcnn_benchmark.data.readers.json_format import read_json_split
from maskrcnn_benchmark.data.statistics import count_statistics
from maskrcnn_benchmark.engine.runtime import start_runtime
from maskrcnn_benchmark.engine.state import TrainingState
from maskrcnn_benchmark.engine.training import take_step
from maskrcnn_benchmark.modeling.layers.fourier import swap_in_fourier
from maskrcnn_benchmark.modeling.models.base import Model
from maskrcnn_benchmark.runs.seen import Seen
from maskrcnn_benchmark.structures.annotations import Split
from maskrcnn_benchmark.structures.batch import Batch

RELATION = "MODEL.ROI_RELATION_HEAD"
SGDET = [f"{RELATION}.USE_GT_BOX", "False", f"{RELATION}.USE_GT_OBJECT_LABEL", "False"]
_PREDICTORS = {"motif": "MotifPredictor", "vctree": "VCTreePredictor", "causal": "CausalAnalysisPredictor"}
_SMALL = {
    "INPUT.MIN_SIZE_TRAIN": 64,
    "INPUT.MIN_SIZE_TEST": 64,
    "MODEL.WEIGHT": "",
    "MODEL.BACKBONE.CONV_BODY": "R-50-FPN",
    "MODEL.RESNETS.NUM_GROUPS": 2,
    "MODEL.RESNETS.WIDTH_PER_GROUP": 2,
    "MODEL.RESNETS.RES2_OUT_CHANNELS": 8,
    "MODEL.RESNETS.BACKBONE_OUT_CHANNELS": 4,
    "MODEL.RPN.RPN_MID_CHANNEL": 4,
    "MODEL.ROI_HEADS.SCORE_THRESH": 0,
    "MODEL.RPN.FPN_POST_NMS_TOP_N_TRAIN": 10,
    "MODEL.RPN.FPN_POST_NMS_TOP_N_TEST": 10,
    "MODEL.ROI_BOX_HEAD.MLP_HEAD_DIM": 16,
    f"{RELATION}.CONTEXT_HIDDEN_DIM": 8,
    f"{RELATION}.CONTEXT_POOLING_DIM": 16,
}


@dataclass(frozen=True)
class Workload:
    """Each call does one batch of all its images. They are read and resized beforehand, as loader workers would."""

    cfg: CfgNode
    split: Split
    model: Model
    runtime: Runtime

    def inference(self) -> Callable[[], object]:
        prepared = prepare_split(self.cfg, self.split, self.split.vocabulary, training=False)
        batch = self._pinned(InferenceBatches(prepared, len(self.split))[0])
        swap_in_fourier(self.model.eval(), self.runtime.dtype)

        def predict() -> object:
            with torch.no_grad(), self.runtime.autocast():
                return self.model.predict(batch, self.model.spec.task)

        return predict

    def training_step(self) -> Callable[[], object]:
        stats = self.model.spec.stats
        prepared = prepare_training_split(self.cfg, self.split, self.split.vocabulary)
        batch = self._pinned(build_training_batches(self.cfg, prepared, stats)[0])
        self.model.start_training(stats)
        origin = Origin(record=None, kept=KeptSettings(), detector_is_trained=True, seen=Seen())
        state = TrainingState(self.model, training_settings(self.cfg), origin)
        return lambda: take_step(state, batch)

    def _pinned(self, batch: Batch) -> Batch:
        return batch.pin_memory() if self.runtime.device.type == "cuda" else batch


@contextmanager
def workload(
    folder: Path, head: str, images: int, overrides: Sequence[str], mixed_sizes: bool = False, is_small: bool = False
) -> Iterator[Workload]:
    """A small one is narrow, has random weights and shrinks its images."""
    settings = [f"{RELATION}.PREDICTOR", _PREDICTORS[head], "SOLVER.IMS_PER_BATCH", str(images), *overrides]
    settings += ["SOLVER.BASE_LR", "1e-5"]  # so that the same step, taken again and again, stays finite
    if is_small:
        settings += [str(word) for setting in _SMALL.items() for word in setting]
    cfg = load_config("configs/e2e_relation_X_101_32_8_FPN_1x.yaml", settings)
    split = read_json_split(inputs.dataset(folder, images, mixed_sizes))
    with start_runtime(machine_settings(cfg)) as runtime:
        stats = count_statistics(split)
        if is_small:
            model = new_model(cfg, stats, runtime)
        else:
            model = load_model(cfg, read_checkpoint(inputs.checkpoint(folder, head)), stats, runtime)
        yield Workload(cfg, split, model, runtime)
