"""A 3x3 convolution on small square maps, with a quarter of the multiplications."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor, nn


@cache
def _transforms(side: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """[T, side^2], [T, 9] and [side^2, T], such that output = back @ ((of_map @ map) * (of_kernel @ kernel)).

    With one row and one column of zeros added, the convolution is cyclic, and so a product of Fourier coefficients.
    Of two conjugate coefficients one is enough, and a complex product takes three real ones. T is 94 for a side of 7,
    where the direct sum takes 441. Unlike Winograd's, these transforms lose no precision.
    """
    period = side + 1
    cells, taps = np.indices((side, side)).reshape(2, -1).T, np.indices((3, 3)).reshape(2, -1).T - 1
    of_map, of_kernel, back = [], [], []
    for frequency in np.ndindex(period, period):
        conjugate = tuple(-part % period for part in frequency)
        wave, kernel = (np.exp(2j * np.pi * (points @ frequency) / period) for points in (cells, taps))
        if frequency == conjugate:
            of_map += [wave.real]
            of_kernel += [kernel.real]
            back += [wave.real]
        elif frequency < conjugate:
            of_map += [wave.real - wave.imag, wave.real, -wave.imag]
            of_kernel += [kernel.real, kernel.imag - kernel.real, kernel.real + kernel.imag]
            back += [2 * (wave.real - wave.imag), -2 * wave.imag, -2 * wave.real]
    return np.array(of_map, "f4"), np.array(of_kernel, "f4"), np.array(back, "f4").T / period**2


class SmallConvolution(nn.Conv2d):
    """`nn.Conv2d(channels_in, channels_out, 3, padding=1)`."""

    bias: Tensor

    def __init__(self, channels_in: int, channels_out: int):
        super().__init__(channels_in, channels_out, 3, padding=1)

    def prepared(self, side: int) -> Callable[[Tensor], Tensor]:
        """This layer, ready for many calls. The transforms pay in float32 inference on a CPU."""
        if self.training or not self.weight.is_cpu or torch.is_autocast_enabled("cpu"):
            return self
        spectrum = torch.from_numpy(_transforms(side)[1]) @ self.weight.permute(2, 3, 1, 0).reshape(9, -1)
        return partial(self, spectrum=spectrum.view(-1, self.in_channels, self.out_channels))

    def forward(self, maps: Tensor, spectrum: Tensor | None = None) -> Tensor:
        """[K, channels_in, side, side], best in channels-last memory. `spectrum` is [T, channels_in, channels_out]."""
        if spectrum is None:
            return super().forward(maps)
        side = maps.shape[2]
        of_map, _, back = (torch.from_numpy(matrix).expand(len(maps), -1, -1) for matrix in _transforms(side))
        coefficients = torch.bmm(of_map, maps.flatten(2).mT)  # [K, T, channels_in]
        products = torch.bmm(coefficients.transpose(0, 1), spectrum)  # [T, K, channels_out]
        return torch.baddbmm(self.bias, back, products.transpose(0, 1)).mT.unflatten(2, (side, side))
