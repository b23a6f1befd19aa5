"""Scene graph generation with Skew Class-Balanced Re-Weighting."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from maskrcnn_benchmark.common.errors import InputError
    from maskrcnn_benchmark.debias.losses.scr import scr_loss, scr_weights
    from maskrcnn_benchmark.experiment import Experiment
    from maskrcnn_benchmark.inference.predictor import Predictor
    from maskrcnn_benchmark.structures.named_graph import NamedGraph

__version__ = "0.7.0"
__all__ = ["Experiment", "InputError", "NamedGraph", "Predictor", "scr_loss", "scr_weights"]

_MODULES = {
    "Experiment": "experiment",
    "InputError": "common.errors",
    "NamedGraph": "structures.named_graph",
    "Predictor": "inference.predictor",
    "scr_loss": "debias.losses.scr",
    "scr_weights": "debias.losses.scr",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `sgg --help` and `sgg score` do not wait for torch.
    if name in _MODULES:
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
