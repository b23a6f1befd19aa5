"""A DETR of transformers with a classifier for our classes. It also gives the queries and keys of its decoder."""

from collections.abc import Sequence
from contextvars import ContextVar
from functools import reduce
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from maskrcnn_benchmark.common import hub
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.modeling.layers.recomputation import recomputed_if
from maskrcnn_benchmark.modeling.perception.per_object.class_names import detector_classes, matched_labels
from maskrcnn_benchmark.modeling.perception.per_object.closed_trunk import in_our_classes, token_width
from maskrcnn_benchmark.modeling.perception.per_object.pixels import Normaliser
from maskrcnn_benchmark.modeling.perception.per_object.preparation import LEAST_SIDE, Preparation
from maskrcnn_benchmark.modeling.perception.per_object.trunk import KIND, by_input_size
from maskrcnn_benchmark.modeling.pretrained import pretrained_network

_UNKNOWN = -4.6  # the logit from which a class starts, which is a chance of 1%
# The maps of a self-attention whose outputs add up to its queries, and those of its keys, in each family of DETRs.
_PROJECTIONS = (
    (("q_proj",), ("k_proj",)),
    (("q_content_proj", "q_pos_proj"), ("k_content_proj", "k_pos_proj")),
    (
        ("self_attn_query_content_proj", "self_attn_query_pos_proj"),
        ("self_attn_key_content_proj", "self_attn_key_pos_proj"),
    ),
)
_projected: ContextVar[dict[nn.Module, Tensor]] = ContextVar("projected")  # each thread has its own


class Decoded(NamedTuple):
    """What the detector makes of B images. K counts the decoder layers that get a loss, and ends with the last."""

    as_subject: Tensor  # [B, N, S, D] each layer's queries, and then the decoder's output
    as_object: Tensor  # [B, N, S, D] each layer's keys, and then that output
    logits: Tensor  # [B, K, N, C - 1] each with its own sigmoid
    boxes: Tensor  # [B, K, N, 4] centre and size, as shares of the image


class Detector(nn.Module):
    labels: Tensor | None  # [its own classes] our label for each, or 0. None if it has learned none

    def __init__(
        self,
        network: Any,
        normalise: Normaliser,
        num_classes: int,
        labels: Sequence[int] | None = None,
        only_size: tuple[int, int] | None = None,
    ):
        """`only_size` is the height and the width of a network that takes no other."""
        super().__init__()
        self.network = network
        self.normalise = normalise
        self.only_size = only_size
        self.register_buffer("labels", None if labels is None else torch.tensor(labels), persistent=False)
        self.projections = [_projections_of(layer) for layer in _decoder_layers(network)]
        for for_queries, for_keys in self.projections:
            for projection in (*for_queries, *for_keys):
                projection.register_forward_hook(_record)
        self.num_sources = len(self.projections) + 1
        self.width = token_width(network.config)
        # A trained detector keeps its own classifier, by which some choose their queries. This one corrects it.
        self.classifier = nn.Linear(self.width, num_classes)
        nn.init.zeros_(self.classifier.bias)
        if labels is not None:
            nn.init.zeros_(self.classifier.weight)

    @classmethod
    def of_hub(cls, name: str, classes: Sequence[str], class_map: Sequence[str]) -> Self:
        labels = matched_labels(detector_classes(name), classes, class_map)
        preparation = Preparation(name)
        network = pretrained_network("AutoModelForObjectDetection", name, KIND)
        if not _decoder_layers(network):
            raise InputError(f"{hub.split_revision(name)[0]}: has no decoder, whose self-attention EGTR reads")
        return cls(network, preparation.normalise, len(classes), labels, preparation.only_size)

    def input_size(self, image: Tensor) -> tuple[int, int]:
        sides: Any = tuple(torch.sym_max(LEAST_SIDE, side) for side in image.shape[:2])
        return self.only_size or sides

    def forward(self, images: Sequence[Tensor], every_layer: bool = False, recomputes: bool = False) -> Decoded:
        """For [H, W, 3] uint8 images of any sizes. None is padded, so none has an influence on another.

        If it `recomputes`, the backward pass runs each image again, and holds the activations of only one at a time.
        """

        def of_one_size(some: Sequence[Tensor]) -> list[Any]:
            pixels = torch.cat([self.normalise(image, *self.input_size(image)) for image in some])
            return list(zip(*recomputed_if(recomputes, self.decode, pixels, every_layer), strict=True))

        if recomputes and torch.is_grad_enabled():
            by_image = [of_one_size([image])[0] for image in images]
        else:
            by_image = by_input_size(of_one_size, images, self.input_size)
        return Decoded(*(torch.stack(tensors) for tensors in zip(*by_image, strict=True)))

    def decode(self, pixels: Tensor, every_layer: bool = False) -> Decoded:
        """For [B, 3, H, W] normalised pixels. Only Deformable DETR gives the boxes of `every_layer`."""
        projected: dict[nn.Module, Tensor] = {}
        token = _projected.set(projected)
        try:
            if every_layer:
                self.network.loss_function = _every_layer
                output = self.network(pixel_values=pixels, labels=[])
            else:
                output = self.network(pixel_values=pixels)
        finally:
            _projected.reset(token)

        last = output.last_hidden_state
        queries = [reduce(torch.add, (projected[each] for each in maps)) for maps, _ in self.projections]
        keys = [reduce(torch.add, (projected[each] for each in maps)) for _, maps in self.projections]
        hidden, their_logits, boxes = last[:, None], output.logits[:, None], output.pred_boxes[:, None]
        if every_layer:
            hidden, (their_logits, boxes) = output.intermediate_hidden_states, output.auxiliary_outputs
        logits = self.classifier(hidden).float() + self._prior(their_logits.float())
        as_subject, as_object = (torch.stack([*each, last], 2) for each in (queries, keys))
        return Decoded(as_subject, as_object, logits, boxes.float())

    def _prior(self, their_logits: Tensor) -> Tensor | float:
        if self.labels is None:
            return _UNKNOWN
        return in_our_classes(their_logits, self.labels, self.classifier.out_features)[..., 1:].clamp(min=_UNKNOWN)

    def train(self, mode: bool = True) -> Self:
        """Batch norms keep their statistics. Detectors that would train several groups of queries train the first."""
        is_trained = any(parameter.requires_grad for parameter in self.network.parameters())
        super().train(mode and is_trained and not hasattr(self.network.config, "group_detr"))
        for module in self.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.eval()
        return self


def _decoder_layers(network: Any) -> Sequence[nn.Module]:
    return network.model.decoder.layers if hasattr(network.base_model, "decoder") else ()


def _projections_of(layer: Any) -> tuple[list[nn.Module], list[nn.Module]]:
    attention = dict(layer.self_attn.named_children())
    for for_queries, for_keys in _PROJECTIONS:
        if for_queries[0] in attention:
            return [attention[name] for name in for_queries], [attention[name] for name in for_keys]
    raise InputError(f"EGTR does not know where a {type(layer).__name__} computes its queries and keys")


def _record(projection: nn.Module, inputs: Any, output: Tensor) -> None:
    _projected.get()[projection] = output


def _every_layer(*arguments: Any) -> tuple[None, None, tuple[Tensor, Tensor]]:
    """Stands in for the network's loss, which alone is shown each layer's logits and boxes, and hands those back."""
    *_, logits, boxes = arguments
    return None, None, (logits.transpose(0, 1), boxes.transpose(0, 1))
