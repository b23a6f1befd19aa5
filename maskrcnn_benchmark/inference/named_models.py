"""A loaded model under each of the lists of names that it is asked for."""

import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

import torch

from maskrcnn_benchmark.common.devices import Runtime
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.engine.evaluation import in_original_pixels
from maskrcnn_benchmark.inference.inputs import Source
from maskrcnn_benchmark.inference.prediction import Setup
from maskrcnn_benchmark.modeling.layers.fourier import swap_in_fourier
from maskrcnn_benchmark.modeling.models.base import Model
from maskrcnn_benchmark.modeling.pretrained import LOADING, kept_loaded
from maskrcnn_benchmark.structures.annotations import Task
from maskrcnn_benchmark.structures.batch import Batch, Sample
from maskrcnn_benchmark.structures.prediction import Prediction

_GPU = threading.Lock()  # cuDNN's flags belong to the process, so threads take turns at them
_MOST_RECENT = 8  # lists of names whose models are kept


class NamedModel:
    """The model for one setup's names. The networks that those need stay in the `keeper`, if there is one."""

    def __init__(self, trained: Model, setup: Setup, keeper: dict[Hashable, object] | None):
        self.setup = setup
        self._keeper = keeper
        with kept_loaded(keeper):
            self._model = trained.for_names(setup.names)
        self._has_checked_detector = False

    def predict(self, sources: list[Source], samples: list[Sample], features: bool) -> list[Prediction]:
        """With boxes in the original pixels."""
        if len({source.scores is None for source in sources}) > 1:  # a batch must get all its objects in one way
            return [self.predict([one], [sample], features)[0] for one, sample in zip(sources, samples, strict=True)]
        first, batch, runtime = sources[0], Batch(tuple(samples)), self._model.runtime
        with kept_loaded(self._keeper):
            if not first.task.boxes_given and samples[0].detections is None and not self._has_checked_detector:
                self.setup.check_can_find(self._model)
                self._has_checked_detector = True
            with torch.no_grad(), runtime.autocast(), _device_flags(runtime):
                predictions = self._model.checked_predictions(batch, first.task, features)
        records = [source.record for source in sources]
        return in_original_pixels(predictions, batch, records, first.task if first.scores is None else Task.PREDCLS)


class NamedModels:
    """All are made from the model as it was trained, so none depends on which names were asked for before."""

    def __init__(self, setup: Setup, runtime: Runtime):
        self._trained = setup.load(runtime)
        if not schema.takes_new_names(setup.cfg):  # such a model's weights are read again for other names
            swap_in_fourier(self._trained, runtime.dtype)
        # A program that never changes its names does not pay the memory of the text encoders.
        self.default = NamedModel(self._trained, setup.without_weights(), keeper=None)
        self._keeper: dict[Hashable, object] = {}
        self._recent: dict[Hashable, NamedModel] = {}  # the last one used comes last

    def get(self, setup: Setup) -> NamedModel:
        """`setup` differs from the default one only in its names."""
        key = setup.wanted, setup.names
        if key == (self.default.setup.wanted, self.default.setup.names):
            return self.default
        with LOADING:
            model = self._recent.pop(key, None) or NamedModel(self._trained, setup, self._keeper)
            self._recent[key] = model
            if len(self._recent) > _MOST_RECENT:
                del self._recent[next(iter(self._recent))]
            return model


@contextmanager
def _device_flags(runtime: Runtime) -> Iterator[None]:
    if runtime.device.type == "cpu":
        yield
        return
    cudnn = torch.backends.cudnn
    # `flags` resets those that it is not given, and these are the program's own choice.
    kept = {"enabled": cudnn.enabled, "benchmark": cudnn.benchmark, "deterministic": cudnn.deterministic}
    with _GPU, cudnn.flags(**kept, allow_tf32=runtime.dtype != torch.float32):
        yield
