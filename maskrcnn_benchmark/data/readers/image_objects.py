"""Images as a Python program holds them: paths, bytes, open files, PIL images, arrays and tensors."""

import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.limits import MAX_IMAGE_PIXELS
from maskrcnn_benchmark.data.readers.images import read_photograph
from maskrcnn_benchmark.data.readers.pixels import UnknownWhite, as_shown

ImageLike = str | os.PathLike[str] | bytes | bytearray | memoryview | BinaryIO | Image.Image | np.ndarray | Tensor

_CHANNELS = (1, 3, 4)  # grey, RGB and RGBA


def images_of_batch(images: Any) -> Sequence[Any] | None:
    """The images of a list, or of an array or a tensor with a batch axis. None for anything else."""
    if isinstance(images, list | tuple):
        return images
    if isinstance(images, np.ndarray | Tensor) and images.ndim == 4:
        return list(images)
    return None


def as_image(image: ImageLike) -> Image.Image:
    """RGB, as a viewer shows it."""
    if isinstance(image, str | os.PathLike):
        return read_photograph(Path(image).expanduser())
    if isinstance(image, bytes | bytearray | memoryview):
        return read_photograph(io.BytesIO(image))
    if hasattr(image, "read"):
        return read_photograph(_seekable(image))
    if isinstance(image, Tensor):
        image = _as_array(image)
    if isinstance(image, np.ndarray):
        image = _from_array(image)
    if not isinstance(image, Image.Image):
        raise InputError(
            "an image is a path, bytes, an open file, a PIL image, a NumPy array or a tensor, "
            f"not a {type(image).__name__}"
        )
    if not 0 < image.width * image.height <= MAX_IMAGE_PIXELS:
        raise InputError(f"the image is {image.width}x{image.height}; the limit is {MAX_IMAGE_PIXELS:,} pixels")
    try:
        return as_shown(image)
    except UnknownWhite as error:
        raise InputError(f"the image {error}") from None


def _seekable(file: Any) -> BinaryIO:
    """The file, or the rest of a stream that cannot go back, such as a download."""
    if getattr(file, "closed", False):
        raise InputError("the image's file is closed")
    if isinstance(file, io.TextIOBase):
        raise InputError("the image's file is open as text; open it with 'rb'")
    if hasattr(file, "seekable") and file.seekable():
        return file
    return io.BytesIO(file.read())


def _from_array(array: np.ndarray) -> Image.Image:
    has_layout = array.ndim == 2 or (array.ndim == 3 and array.shape[2] in _CHANNELS)
    if array.dtype != np.uint8 or not has_layout or not array.size:
        raise InputError(
            f"an array must be uint8 [H, W, 3], [H, W, 4] or [H, W], not {array.dtype} {list(array.shape)}"
        )
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)


def _as_array(tensor: Tensor) -> np.ndarray:
    """[H, W, channels] uint8, from torchvision's layout: channels first, as uint8 or as floats from 0 to 1."""
    if tensor.ndim != 3 or len(tensor) not in _CHANNELS or not tensor.numel():
        raise InputError(f"a tensor must be [3, H, W], with its channels first, not {list(tensor.shape)}")
    tensor = tensor.detach().cpu()
    if tensor.is_floating_point():
        low, high = float(tensor.min()), float(tensor.max())
        if not -1e-3 <= low <= high <= 1 + 1e-3:
            raise InputError(
                f"a float tensor must have values from 0 to 1, not from {low:g} to {high:g}; do not normalise it"
            )
        tensor = (tensor.float() * 255).round().clamp(0, 255).to(torch.uint8)
    if tensor.dtype != torch.uint8:
        raise InputError(f"a tensor must be uint8, or float from 0 to 1, not {tensor.dtype}")
    return tensor.permute(1, 2, 0).numpy()
