"""A mask for each box, from Segment Anything (Kirillov et al., 2023)."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F

from maskrcnn_benchmark.common.devices import to_device
from maskrcnn_benchmark.modeling.perception.per_object import int8
from maskrcnn_benchmark.modeling.perception.per_object.pixels import Normaliser, preparation_of
from maskrcnn_benchmark.modeling.pretrained import from_pretrained, prepared, pretrained_network
from maskrcnn_benchmark.structures import masks

SAM = "facebook/sam-vit-base@70c1a07f894ebb5b307fd9eaaee97b9dfc16068f"

_KIND = "a SAM model"
_BOXES_AT_ONCE_ON_GPU = 16  # on a CPU, one at a time is fastest
_ROWS_AT_ONCE = 16


class Segmenter:
    """The encoder sees an image once. The decoder runs for each box, at about a hundredth of that cost."""

    def __init__(self, name: str, device: torch.device):
        self.device = device
        self.network = pretrained_network("SamModel", name, _KIND).requires_grad_(False).eval().to(device)
        self.side = self.network.config.vision_config.image_size
        self.normalise = Normaliser(*preparation_of(from_pretrained("AutoImageProcessor", name, _KIND))).to(device)
        self.encoder: nn.Module = _Encoder(self.network.vision_encoder)
        if device.type == "cpu" and int8.is_supported():
            program = prepared(name, ["int8"], self._quantised, "Preparing {} for this machine")
            self.encoder = int8.runnable(program)

    @torch.no_grad()
    def __call__(self, image: Image.Image, boxes: np.ndarray) -> list[masks.Mask]:
        """The masks of [N, 4] boxes in an RGB image, at its size."""
        if not len(boxes):
            return []
        scale = self.side / max(image.size)
        width, height = (max(1, round(length * scale)) for length in image.size)
        embedding = self._embedding(image.resize((width, height), Image.Resampling.BILINEAR))

        edges = (boxes + np.array([0, 0, 1, 1])).clip(0, np.tile(image.size, 2))  # the far corner is inside a box
        prompts = edges * np.tile([width / image.width, height / image.height], 2)
        filled = (width / self.side, height / self.side)
        return [
            _mask(logits, filled, image.size, box)
            for logits, box in zip(self._logits(embedding, prompts), edges, strict=True)
        ]

    def _embedding(self, resized: Image.Image) -> Tensor:
        """[1, D, rows, columns] of an image that lies in the top left corner of the encoder's square."""
        pixels = self.normalise(to_device(np.array(resized), self.device), resized.height, resized.width)
        [embedding] = self.encoder(F.pad(pixels, (0, self.side - resized.width, 0, self.side - resized.height)))
        return embedding

    def _logits(self, embedding: Tensor, prompts: np.ndarray) -> Iterator[np.ndarray]:
        """A coarse map of the encoder's square for each of [N, 4] boxes in it."""
        at_once = 1 if self.device.type == "cpu" else _BOXES_AT_ONCE_ON_GPU
        for boxes in to_device(prompts.astype(np.float32), self.device).split(at_once):
            output = self.network(image_embeddings=embedding, input_boxes=boxes[None], multimask_output=False)
            yield from output.pred_masks[0, :, 0].cpu().numpy()

    def _quantised(self) -> int8.Program:
        return int8.quantised(self.encoder, torch.zeros(1, 3, self.side, self.side))


def _mask(logits: np.ndarray, filled: tuple[float, float], size: tuple[int, int], edges: np.ndarray) -> masks.Mask:
    """`filled` is the share of the logits' width and height that the image covers. If they show nothing, it is the box.

    They are enlarged as single bytes and column by column, as the code lists them, since a photograph may be huge.
    """
    width, height = size
    levels = (128 + 127 * logits.T / np.abs(logits).max(initial=1)).astype(np.uint8)
    covered = (0, 0, filled[1] * len(levels), filled[0] * len(levels))
    enlarged = Image.fromarray(levels).resize((height, width), Image.Resampling.BILINEAR, covered)
    is_inside = np.asarray(enlarged).T >= 128  # [H, W]
    if not is_inside.any():
        left, top = np.floor(edges[:2]).astype(int)
        right, bottom = np.ceil(edges[2:]).astype(int)
        is_inside[top:bottom, left:right] = True
    return masks.of_pixels(is_inside)


class _Encoder(nn.Module):
    """transformers' encoder, with an attention that needs little memory."""

    def __init__(self, encoder: Any):
        super().__init__()
        self.encoder = encoder
        for layer in encoder.layers:
            layer.attn = _AttentionInParts(layer.attn)

    def forward(self, pixels: Tensor) -> tuple[Tensor]:
        return (self.encoder(pixels).last_hidden_state,)


class _AttentionInParts(nn.Module):
    """One head and a few rows of queries at a time. For all at once, the bias of their positions would take 1.6 GB."""

    def __init__(self, attention: Any):
        super().__init__()
        self.attention = attention

    def forward(self, hidden_states: Tensor) -> tuple[Tensor, None]:
        """[windows, H, W, D] to the same shape."""
        attention = self.attention
        _, height, width, _ = hidden_states.shape
        of_rows = attention.get_rel_pos(height, height, attention.rel_pos_h)  # [H, H, head's width]
        of_columns = attention.get_rel_pos(width, width, attention.rel_pos_w)  # [W, W, head's width]
        projected = attention.qkv(hidden_states).unflatten(3, (3, attention.num_attention_heads, -1))
        heads = []
        for head in projected.unbind(4):
            queries, keys, values = head.unbind(3)  # each [windows, H, W, head's width]
            by_row = torch.einsum("bhwc,hkc->bhwk", queries, of_rows)[..., :, None]
            by_column = torch.einsum("bhwc,wkc->bhwk", queries, of_columns)[..., None, :]
            parts = []
            for start in range(0, height, _ROWS_AT_ONCE):
                rows = slice(start, start + _ROWS_AT_ONCE)
                bias = (by_row[:, rows] + by_column[:, rows]).flatten(3)  # [windows, rows, W, H x W]
                query, key, value = _as_tokens(queries[:, rows]), _as_tokens(keys), _as_tokens(values)
                parts.append(F.scaled_dot_product_attention(query, key, value, _as_tokens(bias)))
            heads.append(torch.cat(parts, 2))
        return attention.proj(torch.cat(heads, 3).view_as(hidden_states)), None


def _as_tokens(grid: Tensor) -> Tensor:
    """[windows, rows, W, K] to [windows, 1, rows x W, K], as one head of an attention."""
    return grid.flatten(1, 2)[:, None]
