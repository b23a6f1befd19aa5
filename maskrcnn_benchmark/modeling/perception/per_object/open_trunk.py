"""OWL-ViT and OWLv2 (Minderer et al., 2022 and 2023), which find whatever they are given the name of."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskrcnn_benchmark.common import hub
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.modeling.perception.per_object import int8
from maskrcnn_benchmark.modeling.perception.per_object.pixels import Normaliser, preparation_of, size_of
from maskrcnn_benchmark.modeling.perception.per_object.trunk import KIND, Candidates, Trunk, corners
from maskrcnn_benchmark.modeling.perception.spec import HubDetectorSpec
from maskrcnn_benchmark.modeling.pretrained import (
    from_pretrained,
    prepared,
    prepared_for_names,
    pretrained_network,
    shared_network,
    shared_tokenizer,
)
from maskrcnn_benchmark.modeling.text_vectors import as_words

_PROMPTS_AT_ONCE = 256
_QUICK_GELU = 1.702
_CPU = torch.device("cpu")


class OpenTrunk(Trunk):
    """The class names are encoded once, and not for each image."""

    queries: Tensor  # [C - 1, width]

    def __init__(self, spec: HubDetectorSpec, classes: Sequence[str], device: torch.device, trained: nn.Module | None):
        """`trained` is the model's own copy of the network, if it has one."""
        super().__init__(spec, device)
        settings = _settings(spec.name)
        self.side = spec.image_size or settings["side"]
        if self.side % settings["patch"]:
            raise InputError(f"MODEL.HUB_DETECTOR.IMAGE_SIZE must be a multiple of the patch size, {settings['patch']}")
        self.pads_to_square = self.reads_aspect_ratio = settings["pads_to_square"]
        self.register_buffer("queries", name_queries(spec, classes))

        self.normalise = Normaliser(*settings["preparation"])
        self.in_int8 = spec.is_fast and device.type == "cpu" and trained is None and int8.is_supported()
        self.tower = _in_int8(spec.name, self.side) if self.in_int8 else _Tower(trained or _network(spec.name, device))

    def input_size(self, image: Tensor) -> tuple[int, int]:
        return self.side, self.side

    def forward(self, images: Sequence[Tensor]) -> Candidates:
        seen = [_padded_to_square(image) if self.pads_to_square else image for image in images]
        pixels = torch.cat([self.normalise(image, self.side, self.side) for image in seen])
        with torch.autocast("cpu", enabled=False) if self.in_int8 else self.precision():
            tokens, embeddings, shift, scale, centres_and_sides = self.tower(pixels)

        with torch.autocast(pixels.device.type, enabled=False):
            logits = (F.normalize(embeddings.float(), dim=2) @ self.queries.T + shift.float()) * scale.float()
        boxes = corners(centres_and_sides)
        if self.pads_to_square:
            stretch = torch.stack(
                [size_of(padded) / size_of(image) for padded, image in zip(seen, images, strict=True)]
            )
            boxes = boxes * stretch.repeat(1, 2)[:, None]
        return Candidates(boxes, logits, tokens)


class _Tower(nn.Module):
    """All that the network computes from the pixels alone."""

    def __init__(self, network: Any):
        super().__init__()
        self.network = network

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        """[B, 3, side, side] to [B, K, ...] tokens, their embeddings, shifts and scales for the logits, and boxes."""
        has_other_size = pixels.shape[2] != self.network.config.vision_config.image_size
        grid, _ = self.network.image_embedder(pixels, interpolate_pos_encoding=has_other_size)
        tokens, head = grid.flatten(1, 2), self.network.class_head
        boxes = self.network.box_predictor(tokens, grid, has_other_size)
        return tokens, head.dense0(tokens), head.logit_shift(tokens), F.elu(head.logit_scale(tokens)) + 1, boxes


def name_queries(spec: HubDetectorSpec, classes: Sequence[str]) -> Tensor:
    """[C - 1, width] the mean text vector of each class's prompts, which gives the mean of their logits."""
    prompts = [prompt.replace("{}", as_words(name)) for name in classes for prompt in spec.prompts]
    vectors = prepared_for_names(spec.name, ["queries", prompts], lambda: _encoded(spec.name, prompts))
    return vectors.unflatten(0, (len(classes), -1)).mean(1)


def widths(name: str) -> tuple[int, int]:
    """Of a token, and of a name's query."""
    return _settings(name)["widths"]


def trainable_copy(name: str) -> Any:
    """The network without its text tower. That stays as it is, so that new names keep their meaning."""
    network = deepcopy(_network(name, _CPU))
    towers = getattr(network, network.config.model_type)
    del towers.text_model, towers.text_projection, towers.visual_projection
    return network


def _network(name: str, device: torch.device) -> Any:
    def load() -> nn.Module:
        return pretrained_network("AutoModelForZeroShotObjectDetection", name, KIND)

    return shared_network(hub.pinned(name), device, load)


def _in_int8(name: str, side: int) -> nn.Module:
    def quantise() -> int8.Program:
        return int8.quantised(_Tower(_with_fused_activations(trainable_copy(name))), torch.zeros(1, 3, side, side))

    def load() -> nn.Module:
        return int8.runnable(prepared(name, ["int8", side], quantise, "Preparing {} for this machine"))

    return shared_network((hub.pinned(name), "int8", side), _CPU, load)


def _with_fused_activations(network: Any) -> nn.Module:
    """Quick GELU is x · sigmoid(1.702 x), in three passes. With its factor in the weights it is SiLU, in one."""
    if network.config.vision_config.hidden_act == "quick_gelu":
        for layer in getattr(network, network.config.model_type).vision_model.encoder.layers:
            layer.mlp.fc1.weight *= _QUICK_GELU
            layer.mlp.fc1.bias *= _QUICK_GELU
            layer.mlp.activation_fn = nn.SiLU(inplace=True)
            layer.mlp.fc2.weight /= _QUICK_GELU
    return network.to(memory_format=torch.channels_last)  # as its images are


def _settings(name: str) -> dict[str, Any]:
    def read() -> dict[str, Any]:
        config = from_pretrained("AutoConfig", name, KIND)
        return {
            "side": config.vision_config.image_size,
            "patch": config.vision_config.patch_size,
            "widths": (config.vision_config.hidden_size, config.text_config.hidden_size),
            "pads_to_square": config.model_type == "owlv2",
            "preparation": preparation_of(from_pretrained("AutoImageProcessor", name, KIND)),
        }

    return prepared(name, ["settings"], read)


def _encoded(name: str, prompts: list[str]) -> Tensor:
    """[prompts, width] unit vectors."""
    network, tokenizer = _network(name, _CPU), shared_tokenizer(name, KIND)
    limit = network.config.text_config.max_position_embeddings
    for prompt, token_ids in zip(prompts, tokenizer(prompts, verbose=False)["input_ids"], strict=True):
        if len(token_ids) > limit:
            raise InputError(
                f"the detector cannot look for {prompt[:80]!r}: it reads {limit} tokens, not {len(token_ids)}"
            )
    towers = getattr(network, network.config.model_type)
    vectors = []
    for start in range(0, len(prompts), _PROMPTS_AT_ONCE):
        tokens = tokenizer(prompts[start : start + _PROMPTS_AT_ONCE], padding=True, return_tensors="pt")
        vectors.append(towers.get_text_features(tokens["input_ids"], tokens["attention_mask"]).pooler_output)
    return F.normalize(torch.cat(vectors), dim=1)


def _padded_to_square(image: Tensor) -> Tensor:
    height, width, _ = image.shape
    longer: Any = torch.sym_max(height, width)
    return F.pad(image, (0, 0, 0, longer - width, 0, longer - height))
