"""A faster copy of a frozen convolutional body.

Two trial runs on a blank image find what can be folded. torch.fx would patch all modules of the process while it
traces, and so break any model that another thread is running.
"""

from contextlib import ExitStack
from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

_TRIAL_SIDE = 64


@torch.inference_mode(False)  # in which tensors would not count their changes
@torch.no_grad()
def folded_copy(body: nn.Module, dtype: torch.dtype) -> nn.Module:
    """Copy a body with each batch norm folded into its convolution, in `dtype` and channels-last memory."""
    if not any(type(layer) is nn.BatchNorm2d for layer in body.modules()):
        return body
    # As deepcopy's memo, this makes the copy share the body's tensors. They are then replaced, and never changed.
    shared = {id(tensor): tensor for tensor in (*body.parameters(), *body.buffers())}
    folded = deepcopy(body, shared).eval()
    image = next(body.parameters()).new_zeros(1, 3, _TRIAL_SIDE, _TRIAL_SIDE)
    with torch.autocast(image.device.type, enabled=False):
        try:
            norm_after = _norms_after_convolutions(folded, image)
            if not _only_norms_read_them(folded, image, norm_after):
                return body
        except (AssertionError, RuntimeError):  # a timm body that takes only one size
            return body
        names = {layer: name for name, layer in folded.named_modules()}
        for convolution, norm in norm_after.items():
            folded.set_submodule(names[convolution], fuse_conv_bn_eval(convolution, norm))
            folded.set_submodule(names[norm], nn.Identity())
    for layer in folded.modules():
        if isinstance(layer, nn.Conv2d):
            layer.weight = nn.Parameter(layer.weight.to(dtype, memory_format=torch.channels_last), requires_grad=False)
    return folded


def _norms_after_convolutions(body: nn.Module, image: Tensor) -> dict[nn.Conv2d, nn.BatchNorm2d]:
    """The batch norms whose input is the very output of a convolution, unchanged. Both must be called only once."""
    called: list[nn.Module] = []
    outputs: list[tuple[nn.Conv2d, Tensor, int]] = []  # with the count of their changes in place
    norm_after = {}

    def record(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        called.append(layer)
        if isinstance(layer, nn.Conv2d):
            outputs.append((layer, output, output._version))
        elif isinstance(layer, nn.BatchNorm2d):
            for convolution, result, version in outputs:
                if result is inputs[0] and result._version == version:
                    norm_after[convolution] = layer

    with ExitStack() as hooks:
        for layer in body.modules():
            if type(layer) in (nn.Conv2d, nn.BatchNorm2d):
                hooks.enter_context(layer.register_forward_hook(record))
        body(image)
    return norm_after if len(set(called)) == len(called) else {}


def _only_norms_read_them(body: nn.Module, image: Tensor, norm_after: dict[nn.Conv2d, nn.BatchNorm2d]) -> bool:
    """Each convolution gives NaN, and its norm 0. A NaN in the result has then gone round a norm, as in a shortcut."""
    with ExitStack() as hooks:
        for convolution, norm in norm_after.items():
            hooks.enter_context(convolution.register_forward_hook(lambda _, __, output: output.fill_(torch.nan)))
            hooks.enter_context(norm.register_forward_hook(lambda _, __, output: output.zero_()))
        return not any(output.isnan().any() for output in body(image))
