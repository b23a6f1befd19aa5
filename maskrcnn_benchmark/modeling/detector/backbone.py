"""From images to a feature pyramid."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import FeaturePyramidNetwork

from maskrcnn_benchmark.modeling.detector.bodies import Body
from maskrcnn_benchmark.modeling.detector.feature_cache import FeatureCache
from maskrcnn_benchmark.modeling.detector.folding import folded_copy
from maskrcnn_benchmark.modeling.layers.pyramid import Pyramid
from maskrcnn_benchmark.structures.errors import InputError


class Backbone(nn.Module):
    """Each image is padded by itself, so its features do not depend on the rest of the batch."""

    def __init__(self, body: Body, scales: Sequence[float], fpn_channels: int | None, size_divisibility: int):
        """Without an FPN, the stages at `scales` are stacked into a single level at the finest of them."""
        super().__init__()
        strides = [round(1 / scale) for scale in scales]
        if strides != sorted(set(strides) & set(body.strides)):
            raise InputError(
                f"MODEL.ROI_BOX_HEAD.POOLER_SCALES asks for strides {strides}; "
                f"they must rise, and the backbone has {list(body.strides)}"
            )
        self.body = body.module
        self._stages = body.stages
        self._outputs = [body.strides.index(stride) for stride in strides]
        channels = [body.channels[output] for output in self._outputs]
        self.fpn = None if fpn_channels is None else FeaturePyramidNetwork(channels, fpn_channels)
        self.channels = fpn_channels or sum(channels)
        self.scales = tuple(scales[:1] if self.fpn is None else scales)
        self.pixel_format = body.pixel_format
        self.size_divisibility = max(1, size_divisibility)
        self.cache: FeatureCache | None = None
        self._norms_frozen = self._frozen = self._compiled = False
        # Derived from the weights when first needed. In a dict, they stay out of the state and of `.to()`.
        self._folded: dict[tuple[torch.device, torch.dtype], Callable[[Tensor], Any]] = {}
        self._digest: str | None = None
        self.register_load_state_dict_post_hook(Backbone._forget_derived)

    def freeze(self, compiled: bool = False) -> None:
        self.requires_grad_(False)
        self._frozen, self._compiled = True, compiled
        self.train(self.training)

    def freeze_early_stages(self, count: int, norms: bool) -> None:
        """For training the detector: `count` stages from the stem on, and all batch norms if `norms`."""
        frozen = [module for stage in self._stages[:count] for module in stage]
        for module in [*frozen, *(self._batch_norms() if norms else [])]:
            module.requires_grad_(False)
        self._norms_frozen = norms
        self.train(self.training)

    def train(self, mode: bool = True) -> Self:
        super().train(mode and not self._frozen)
        for norm in self._batch_norms() if self._norms_frozen else []:
            norm.eval()
        return self

    def forward(self, images: Sequence[Tensor]) -> Pyramid:
        """`images` are [H, W, 3] uint8 RGB, on the host."""
        device = next(self.parameters()).device
        keys = [self._cache_key(image, device) for image in images] if self.cache and self._frozen else []
        maps = {n: found for n, key in enumerate(keys) if self.cache and (found := self.cache.get(key, device))}

        # A GPU wants batches. A CPU gains nothing from them, and alone an image gives the same bits every time.
        alone = device.type == "cpu" and not self.training
        groups = defaultdict(list)
        for n, image in enumerate(images):
            if n not in maps:
                groups[self._padded_size(image), n if alone else 0].append(n)
        for group in groups.values():
            levels = self._levels(torch.stack([self.prepare(images[n], device) for n in group]).permute(0, 3, 1, 2))
            for n, *own in zip(group, *(level.permute(0, 2, 3, 1).unbind() for level in levels), strict=True):
                maps[n] = own
                if self.cache and keys:
                    self.cache.put(keys[n], own)
        return Pyramid([maps[n] for n in range(len(images))], self.scales)

    def prepare(self, image: Tensor, device: torch.device) -> Tensor:
        """[padded H, padded W, 3], normalised."""
        image = self.pixel_format.apply(image, device)
        height, width = self._padded_size(image)
        return F.pad(image, (0, 0, 0, width - image.shape[1], 0, height - image.shape[0]))

    def _padded_size(self, image: Tensor) -> tuple[int, int]:
        height, width = (side + -side % self.size_divisibility for side in image.shape[:2])
        return height, width

    def _levels(self, images: Tensor) -> list[Tensor]:
        stages = (self._folded_body(images.device) if self._frozen else self.body)(images)
        stages = [stages[output] for output in self._outputs]
        if self.fpn is not None:
            return list(self.fpn({str(level): stage for level, stage in enumerate(stages)}).values())
        return [torch.cat([F.interpolate(stage, stages[0].shape[2:], mode="bilinear") for stage in stages], 1)]

    def _folded_body(self, device: torch.device) -> Callable[[Tensor], Any]:
        key = device, _compute_dtype(device)
        if key not in self._folded:
            folded = folded_copy(self.body, key[1])
            self._folded = {key: torch.compile(folded, dynamic=True) if self._compiled else folded}
        return self._folded[key]

    def _cache_key(self, image: Tensor, device: torch.device) -> tuple[str, str]:
        """What computes the features, and the pixels as they are after every transform."""
        if self._digest is None:
            digest = hashlib.sha256(repr((self, self.pixel_format, self._outputs, self.size_divisibility)).encode())
            for tensor in self.state_dict().values():
                digest.update(tensor.cpu().contiguous().numpy().data)
            self._digest = digest.hexdigest()[:32]
        pixels = hashlib.sha256(repr((image.shape, device.type, _compute_dtype(device))).encode())
        pixels.update(image.contiguous().numpy().data)
        return self._digest, pixels.hexdigest()[:32]

    def _batch_norms(self) -> list[nn.Module]:
        return [module for module in self.body.modules() if isinstance(module, nn.BatchNorm2d)]

    def _forget_derived(self, _: object) -> None:
        self._folded, self._digest = {}, None


def _compute_dtype(device: torch.device) -> torch.dtype:
    return torch.get_autocast_dtype(device.type) if torch.is_autocast_enabled(device.type) else torch.float32
