"""Scene graph generation with Skew Class-Balanced Re-Weighting."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from maskrcnn_benchmark.debias.losses.scr import scr_loss, scr_weights

__version__ = "0.1.0"
__all__ = ["scr_loss", "scr_weights"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `sgg --help` and `sgg score` do not wait for torch.
    if name in __all__:
        from maskrcnn_benchmark.debias.losses import scr

        return getattr(scr, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
