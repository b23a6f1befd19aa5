"""A faster 3x3 convolution on small square maps, for inference on a CPU. It takes a quarter of the multiplications."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn


class SmallConvolution(nn.Conv2d):
    """An ordinary 3x3 convolution whose maps are always `side` x `side`, so that it can be swapped for a faster one."""

    bias: Tensor

    def __init__(self, channels_in: int, channels_out: int, side: int):
        super().__init__(channels_in, channels_out, 3, padding=1)
        self.side = side


class FourierConvolution(nn.Module):
    """Computes what a SmallConvolution does with the weights that it has now, in float32 on a CPU."""

    @torch.no_grad()
    def __init__(self, convolution: SmallConvolution):
        super().__init__()
        self.side = convolution.side
        self.of_map, of_kernel, self.back = (torch.from_numpy(matrix) for matrix in _transforms(self.side))
        kernel = convolution.weight.permute(2, 3, 1, 0).reshape(9, -1)
        self.spectrum = (of_kernel @ kernel).view(-1, convolution.in_channels, convolution.out_channels)
        self.bias = convolution.bias.detach()

    def forward(self, maps: Tensor) -> Tensor:
        """[K, channels_in, side, side] to [K, channels_out, side, side], best in channels-last memory."""
        count = len(maps)
        coefficients = torch.bmm(self.of_map.expand(count, -1, -1), maps.flatten(2).mT)  # [K, terms, channels_in]
        products = torch.bmm(coefficients.transpose(0, 1), self.spectrum)  # [terms, K, channels_out]
        cells = torch.baddbmm(self.bias, self.back.expand(count, -1, -1), products.transpose(0, 1))
        return cells.mT.unflatten(2, (self.side, self.side))


def swap_in_fourier(model: nn.Module, dtype: torch.dtype) -> dict[str, nn.Module]:
    """Replace the model's small convolutions where that pays, and return the originals by name."""
    originals: dict[str, nn.Module] = {}
    for name, module in list(model.named_modules()):
        if isinstance(module, SmallConvolution) and module.weight.is_cpu and dtype == torch.float32:
            originals[name] = module
            model.set_submodule(name, FourierConvolution(module))
    return originals


@contextmanager
def fourier_convolutions(model: nn.Module, dtype: torch.dtype) -> Iterator[None]:
    """`swap_in_fourier` for a while, after which the model can be trained and saved again."""
    originals = swap_in_fourier(model, dtype)
    try:
        yield
    finally:
        for name, module in originals.items():
            model.set_submodule(name, module)


def _transforms(side: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The matrices for which output = back @ ((of_map @ map) * (of_kernel @ kernel)).

    Their shapes are [terms, side^2], [terms, 9] and [side^2, terms]. With one row and one column of zeros added, the
    convolution is cyclic, and so a product of Fourier coefficients. Of two conjugate coefficients one is enough, and a
    complex product takes three real ones. That makes 94 terms for a side of 7, where the direct sum has 441. Unlike
    Winograd's, these transforms lose no precision.
    """
    period = side + 1
    cells = np.indices((side, side)).reshape(2, -1).T
    taps = np.indices((3, 3)).reshape(2, -1).T - 1
    of_map, of_kernel, back = [], [], []
    for frequency in np.ndindex(period, period):
        conjugate = tuple(-part % period for part in frequency)
        wave = np.exp(2j * np.pi * (cells @ frequency) / period)
        kernel = np.exp(2j * np.pi * (taps @ frequency) / period)
        if frequency == conjugate:
            of_map += [wave.real]
            of_kernel += [kernel.real]
            back += [wave.real]
        elif frequency < conjugate:
            of_map += [wave.real - wave.imag, wave.real, -wave.imag]
            of_kernel += [kernel.real, kernel.imag - kernel.real, kernel.real + kernel.imag]
            back += [2 * (wave.real - wave.imag), -2 * wave.imag, -2 * wave.real]
    return np.array(of_map, np.float32), np.array(of_kernel, np.float32), np.array(back, np.float32).T / period**2
