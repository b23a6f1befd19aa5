"""The synthetic features of DRM's second stage: a rare kind keeps its mean, and borrows variance from common kinds.

A kind is a predicate in one branch and a triplet in the other. Its covariance is V' = (1 - alpha) V + alpha sum(w V_d),
over its donors d. The matrices would take 5 MB for each triplet, so draws are sums of centred examples instead.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from maskrcnn_benchmark.structures.annotations import rows_by_key

_TERMS = 16  # examples in a draw. Any number gives the covariance V'; more make the draw more nearly normal
_SHARPNESS = 2.0  # of the softmax over the donors' distances


@dataclass(frozen=True)
class Kinds:
    """How the M training relations fall into K kinds, which are numbered from 0 and all occur."""

    of_examples: np.ndarray  # [M]
    alpha: np.ndarray  # [K] the share of its covariance that a kind borrows. Only kinds with some are ever drawn
    is_donor: np.ndarray  # [K]
    max_donors: int  # the nearest so many lend
    has_empty_donor: bool  # one more lends a covariance of 0 from a mean of 0, as the release's background does


class FeatureSource(nn.Module):
    """Draws one part of the pair features. Its buffers are empty until `fit`. Kind K is the empty donor."""

    examples: Tensor  # [rows, width] in half precision, kind after kind
    starts: Tensor  # [K + 1] each kind's first row
    sizes: Tensor  # [K + 1] its number of rows
    means: Tensor  # [K + 1, width]
    lenders: Tensor  # [K, 1 + donors] the kind itself, and then its donors
    shares: Tensor  # [K, 1 + donors] of their covariances in V'

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("examples", torch.zeros(0, dtype=torch.float16))
        for name in ("starts", "sizes", "lenders"):
            self.register_buffer(name, torch.zeros(0, dtype=torch.int64))
        for name in ("means", "shares"):
            self.register_buffer(name, torch.zeros(0))

    def fit(self, features: np.ndarray, kinds: Kinds, max_examples: int, rng: np.random.Generator) -> None:
        """`features` is [M, width]. Means come from all of them, and covariances from `max_examples` of each kind."""
        rows_of_kinds = rows_by_key(kinds.of_examples)
        means = [features[rows].mean(0, dtype=np.float64) for rows in rows_of_kinds]
        self.means = torch.from_numpy(np.stack([*means, np.zeros(features.shape[1])])).float()

        is_needed = kinds.is_donor | (kinds.alpha > 0)
        limits = np.where(is_needed, max_examples, 0)
        kept = [rng.permutation(rows)[:limit] for rows, limit in zip(rows_of_kinds, limits, strict=True)]
        zero_row = np.zeros_like(features[:1])  # the empty donor's one example
        self.examples = torch.from_numpy(np.concatenate([features[np.concatenate(kept)], zero_row])).half()
        self.sizes = torch.tensor([*(len(rows) for rows in kept), 1])
        self.starts = self.sizes.cumsum(0) - self.sizes
        self.lenders, self.shares = self._lenders(kinds)

    def _lenders(self, kinds: Kinds) -> tuple[Tensor, Tensor]:
        candidates = torch.from_numpy(np.flatnonzero(np.append(kinds.is_donor, kinds.has_empty_donor)))
        distances = torch.cdist(self.means[:-1].double(), self.means[candidates].double())  # [K, candidates]
        nearest = distances.topk(min(kinds.max_donors, len(candidates)), largest=False)
        weights = (-_SHARPNESS * nearest.values).softmax(1).float()

        alpha = torch.from_numpy(kinds.alpha).float()[:, None]
        if len(candidates) == 0:
            alpha = torch.zeros_like(alpha)
        lenders = torch.cat([torch.arange(len(alpha))[:, None], candidates[nearest.indices]], 1)
        return lenders, torch.cat([1 - alpha, alpha * weights], 1)

    def forward(self, kinds: Tensor) -> Tensor:
        """[draws, width] one random feature for each of these kinds."""
        shape, device = (len(kinds), _TERMS), kinds.device
        chosen = torch.multinomial(self.shares[kinds], _TERMS, replacement=True)
        lenders = self.lenders[kinds].gather(1, chosen)  # [draws, terms]
        sizes = self.sizes[lenders]
        rows = self.starts[lenders] + torch.randint(2**31, shape, device=device) % sizes
        centred = self.examples[rows].float() - self.means[lenders]  # [draws, terms, width]

        unbiased = (sizes / (sizes - 1).clamp(min=1)).sqrt()  # a covariance divides by n - 1
        factors = torch.randn(shape, device=device) * unbiased / _TERMS**0.5
        return self.means[kinds] + (factors[..., None] * centred).sum(1)
