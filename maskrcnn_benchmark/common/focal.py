"""The focal term (Lin et al., 2017)."""

import torch
from torch import Tensor


def focused(errors: Tensor, gamma: Tensor | float) -> Tensor:
    """Turn cross-entropies -ln p into focal losses -(1 - p)^gamma ln p."""
    miss = (-torch.expm1(-errors)).clamp(min=1e-12)  # at 0, a gamma below 1 has no finite gradient
    return miss**gamma * errors
