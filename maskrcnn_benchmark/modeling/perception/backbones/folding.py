"""A faster copy of a frozen convolutional body."""

from copy import deepcopy

import torch
from torch import nn
from torch.fx.experimental.optimization import fuse


@torch.no_grad()
def folded_copy(body: nn.Module, dtype: torch.dtype) -> nn.Module:
    """Copy a body with each batch norm folded into its convolution, in `dtype` and channels-last memory."""
    if not any(isinstance(layer, nn.BatchNorm2d) for layer in body.modules()):
        return body
    # As deepcopy's memo, this makes the copy share the body's tensors. They are then replaced, and never changed.
    shared = {id(tensor): tensor for tensor in (*body.parameters(), *body.buffers())}
    try:
        with torch.autocast(next(body.parameters()).device.type, enabled=False):
            folded = fuse(deepcopy(body, shared), inplace=True)
    except (torch.fx.proxy.TraceError, TypeError, RuntimeError):  # a timm body that fx cannot trace
        return body
    for layer in folded.modules():
        if isinstance(layer, nn.Conv2d):
            layer.weight = nn.Parameter(layer.weight.to(dtype, memory_format=torch.channels_last), requires_grad=False)
    return folded
