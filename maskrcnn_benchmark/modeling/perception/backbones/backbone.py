"""From images to a feature pyramid."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskrcnn_benchmark.common.digests import arrays_digest, data_digest
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.modeling.perception.backbones.bodies import resnet_body
from maskrcnn_benchmark.modeling.perception.backbones.folding import folded_copy
from maskrcnn_benchmark.modeling.perception.backbones.timm_bodies import timm_body
from maskrcnn_benchmark.modeling.perception.cache import FeatureCache
from maskrcnn_benchmark.modeling.perception.pyramid import Pyramid
from maskrcnn_benchmark.modeling.perception.spec import BackboneSpec


class Backbone(nn.Module):
    """A body, and an FPN. Without the FPN, the stages are stacked into one level at the finest scale.

    Each image is padded by itself, so its features do not depend on the rest of the batch.
    """

    def __init__(self, spec: BackboneSpec, is_new: bool):
        super().__init__()
        self.spec = spec
        pretrained = is_new and spec.from_imagenet
        if spec.timm_name:
            body = timm_body(spec.timm_name, pretrained, spec.resnet.last_stride)
        else:
            body = resnet_body(spec.resnet, spec.pixel_format, pretrained)
        scales = spec.scales
        if body.has_one_scale and spec.fpn_channels is not None:
            raise InputError(
                f"timm/{spec.timm_name} has maps of one scale only, so it takes no FPN; "
                "leave out -FPN, or take a network with stages, such as Swin"
            )
        if body.has_one_scale:
            scales = (1 / body.strides[0],)
        strides = [round(1 / scale) for scale in scales]
        if strides != sorted(set(strides) & set(body.strides)):
            raise InputError(
                f"MODEL.ROI_BOX_HEAD.POOLER_SCALES asks for strides {strides}; "
                f"they must rise, and the backbone has {list(body.strides)}"
            )
        self.body = body.module
        self.pixel_format = body.pixel_format
        self._stages = body.stages
        self._size_multiple = math.lcm(body.input_multiple, 1 if body.has_one_scale else spec.size_divisibility)
        self._used_outputs = [body.strides.index(stride) for stride in strides]
        channels = [body.channels[output] for output in self._used_outputs]
        if spec.fpn_channels is None:
            self.fpn = None
            self.channels = sum(channels)
            self.scales = scales[:1]
        else:
            from torchvision.ops import FeaturePyramidNetwork  # takes seconds, and the ready model does without it

            self.fpn = FeaturePyramidNetwork(channels, spec.fpn_channels)
            self.channels = spec.fpn_channels
            self.scales = scales
        self._norms_are_frozen = False
        self._fast_body: Callable[[Tensor], list[Tensor]] | None = None
        self._cache: FeatureCache | None = None
        self._digest = ""

    def freeze_early_stages(self, count: int, norms: bool) -> None:
        """For training the detector: freeze `count` stages from the stem on, and all batch norms if `norms`."""
        for stage in self._stages[:count]:
            for module in stage:
                module.requires_grad_(False)
        if norms:
            for norm in self._batch_norms():
                norm.requires_grad_(False)
        self._norms_are_frozen = norms
        self.train(self.training)

    def speed_up(self, dtype: torch.dtype) -> None:
        """Run a folded copy of the body from now on, and use the feature cache. The weights must not change again."""
        folded = folded_copy(self.body, dtype)
        # Inside a partial the copy is no submodule, so it stays out of checkpoints.
        self._fast_body = partial(torch.compile(folded, dynamic=True) if self.spec.compiled else folded)
        if self.spec.cache_bytes:
            self._cache = FeatureCache(self.spec.cache_folder, self.spec.cache_bytes)
            self._digest = self._identity(dtype)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self._norms_are_frozen:
            for norm in self._batch_norms():
                norm.eval()
        return self

    def forward(self, images: Sequence[Tensor]) -> Pyramid:
        """`images` are [H, W, 3] uint8 RGB, on the host."""
        device = next(self.parameters()).device
        if self._cache is None:
            maps = self._maps_of(images, device)
        else:
            maps = self._cached_maps_of(images, device, self._cache)
        return Pyramid(maps, self.scales)

    def prepare(self, image: Tensor, device: torch.device) -> Tensor:
        """The network's input: [padded H, padded W, 3], normalised."""
        image = self.pixel_format.apply(image, device)
        height, width = self._padded_size(image)
        return F.pad(image, (0, 0, 0, width - image.shape[1], 0, height - image.shape[0]))

    def _identity(self, dtype: torch.dtype) -> str:
        """A digest of all that decides the output for given pixels."""
        device = next(self.parameters()).device
        settings = (self, self.pixel_format, self._used_outputs, self._size_multiple, dtype, device.type)
        weights = arrays_digest(tensor.cpu().numpy() for tensor in self.state_dict().values())
        return data_digest([repr(settings), weights])

    def _cached_maps_of(
        self, images: Sequence[Tensor], device: torch.device, cache: FeatureCache
    ) -> list[list[Tensor]]:
        """Each image's stored maps. Those that are missing are computed and stored."""
        digests = [arrays_digest([image.numpy()]) for image in images]
        maps = [cache.read(self._digest, digest, device) for digest in digests]
        missing = [number for number, levels in enumerate(maps) if not levels]
        computed = self._maps_of([images[number] for number in missing], device)
        for number, levels in zip(missing, computed, strict=True):
            maps[number] = levels
            cache.write(self._digest, digests[number], levels)
        return maps

    def _maps_of(self, images: Sequence[Tensor], device: torch.device) -> list[list[Tensor]]:
        """For each image, its levels, each [H, W, channels]."""
        maps: list[list[Tensor]] = [[] for _ in images]
        for group in self._groups(images, device):
            inputs = torch.stack([self.prepare(images[number], device) for number in group])
            for level in self._levels(inputs.permute(0, 3, 1, 2)):
                for number, image_map in zip(group, level.permute(0, 2, 3, 1).unbind(), strict=True):
                    maps[number].append(image_map)
        return maps

    def _groups(self, images: Sequence[Tensor], device: torch.device) -> list[list[int]]:
        """The images that pass through the network together, which are those of one size."""
        if device.type == "cpu" and not self.training:
            # A CPU gains nothing from a batch, and alone an image gives the same bits every time.
            return [[number] for number in range(len(images))]
        by_size = defaultdict(list)
        for number, image in enumerate(images):
            by_size[self._padded_size(image)].append(number)
        return list(by_size.values())

    def _padded_size(self, image: Tensor) -> tuple[int, int]:
        height, width = image.shape[:2]
        multiple = self._size_multiple
        return height + -height % multiple, width + -width % multiple

    def _levels(self, inputs: Tensor) -> list[Tensor]:
        """[B, 3, H, W] to one [B, channels, h, w] for each scale."""
        outputs = (self._fast_body or self.body)(inputs)
        stages = [outputs[output] for output in self._used_outputs]
        if self.fpn is not None:
            return list(self.fpn({str(level): stage for level, stage in enumerate(stages)}).values())
        finest = stages[0].shape[2:]
        return [torch.cat([F.interpolate(stage, finest, mode="bilinear") for stage in stages], 1)]

    def _batch_norms(self) -> list[nn.Module]:
        return [module for module in self.body.modules() if isinstance(module, nn.BatchNorm2d)]
