"""Detectors of transformers behind one interface: from an image to a fixed number of candidate boxes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import box_convert

from maskrcnn_benchmark.common import hub
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.modeling.perception.per_object.class_names import (
    detector_classes,
    is_open_vocabulary,
    matched_labels,
)
from maskrcnn_benchmark.modeling.perception.per_object.pixels import Normaliser, size_of
from maskrcnn_benchmark.modeling.perception.spec import HubDetectorSpec
from maskrcnn_benchmark.modeling.pretrained import from_pretrained, pretrained_network, shared_network
from maskrcnn_benchmark.modeling.text_vectors import as_words

_KIND = "an object detector"
_PILLOW_BICUBIC = 3
_PROMPTS_AT_ONCE = 256
_LEAST_SIDE = 64  # two cells of the coarsest map. A strip of an image is stretched to it
_YOLOS_MULTIPLE = 16


class Candidates(NamedTuple):
    """A detector's K outputs for one image, before NMS."""

    boxes: Tensor  # [K, 4] corners, as shares of the image's width and height
    labels: Tensor  # [K] the best of our classes
    scores: Tensor  # [K]
    tokens: Tensor  # [K, D] from which the box and the scores were computed


def candidate_network(spec: HubDetectorSpec, classes: Sequence[str], device: torch.device) -> nn.Module:
    """The module from an [H, W, 3] uint8 image to its Candidates."""
    kind = OpenVocabularyNetwork if is_open_vocabulary(spec.name) else ClosedNetwork
    with torch.no_grad(), torch.autocast(device.type, enabled=False):
        return kind(spec, classes, device).to(device).eval()


def token_width(name: str) -> int:
    config = from_pretrained("AutoConfig", name, _KIND)
    if is_open_vocabulary(name):
        return config.vision_config.hidden_size
    return config.d_model if hasattr(config, "d_model") else config.hidden_size


class OpenVocabularyNetwork(nn.Module):
    """OWL-ViT or OWLv2 (Minderer et al., 2022 and 2023). The class names are encoded once, and not for each image."""

    queries: Tensor  # [1, (C - 1) * prompts, width]

    def __init__(self, spec: HubDetectorSpec, classes: Sequence[str], device: torch.device):
        super().__init__()
        self.network = _network("AutoModelForZeroShotObjectDetection", spec.name, device)
        self.normalise = _normaliser(from_pretrained("AutoImageProcessor", spec.name, _KIND))
        vision = self.network.config.vision_config
        self.side = spec.image_size or vision.image_size
        self.num_prompts = len(spec.prompts)
        self.has_other_size = self.side != vision.image_size
        self.pads_to_square = self.network.config.model_type == "owlv2"
        self.reads_aspect_ratio = self.pads_to_square
        if self.side % vision.patch_size:
            raise InputError(f"MODEL.HUB_DETECTOR.IMAGE_SIZE must be a multiple of the patch size, {vision.patch_size}")
        self.register_buffer("queries", self._encode(spec, classes, device)[None])

    def forward(self, image: Tensor) -> Candidates:
        size = size_of(image)
        if self.pads_to_square:
            height, width, _ = image.shape
            longer: Any = torch.sym_max(height, width)
            image = F.pad(image, (0, 0, 0, longer - width, 0, longer - height))
        pixels = self.normalise(image, self.side, self.side)
        grid, _ = self.network.image_embedder(pixels, interpolate_pos_encoding=self.has_other_size)
        tokens = grid.flatten(1, 2)  # [1, K, D]
        logits, _ = self.network.class_predictor(tokens, self.queries)
        centres_and_sides = self.network.box_predictor(tokens, grid, self.has_other_size)
        boxes = box_convert(centres_and_sides[0].float(), "cxcywh", "xyxy") * (size_of(image) / size).repeat(2)
        best_logits, columns = logits[0].float().unflatten(1, (-1, self.num_prompts)).mean(2).max(1)
        return Candidates(boxes, columns + 1, best_logits.sigmoid(), tokens[0])

    def _encode(self, spec: HubDetectorSpec, classes: Sequence[str], device: torch.device) -> Tensor:
        tokenizer = from_pretrained("AutoTokenizer", spec.name, _KIND)
        prompts = [prompt.replace("{}", as_words(name)) for name in classes for prompt in spec.prompts]
        limit = self.network.config.text_config.max_position_embeddings
        for prompt, token_ids in zip(prompts, tokenizer(prompts, verbose=False)["input_ids"], strict=True):
            if len(token_ids) > limit:
                raise InputError(
                    f"the detector cannot look for {prompt[:80]!r}: it reads {limit} tokens, not {len(token_ids)}"
                )
        towers = getattr(self.network, self.network.config.model_type)
        queries = []
        for start in range(0, len(prompts), _PROMPTS_AT_ONCE):
            tokens = tokenizer(prompts[start : start + _PROMPTS_AT_ONCE], padding=True, return_tensors="pt").to(device)
            encoded = towers.get_text_features(tokens["input_ids"], tokens["attention_mask"])
            queries.append(F.normalize(encoded.pooler_output, dim=1))
        return torch.cat(queries)


class ClosedNetwork(nn.Module):
    """DETR (Carion et al., 2020) and the detectors that follow its outputs. Its classes are matched with ours."""

    labels: Tensor  # [the detector's classes] our label for each, or 0

    def __init__(self, spec: HubDetectorSpec, classes: Sequence[str], device: torch.device):
        super().__init__()
        self.network = _network("AutoModelForObjectDetection", spec.name, device)
        processor = from_pretrained("AutoImageProcessor", spec.name, _KIND)
        self.normalise = _normaliser(processor)
        self.is_yolos = type(processor).__name__.startswith("Yolos")
        self.sizes = {key: side for key, side in dict(processor.size or {}).items() if side}
        self._check_prepares_as(processor, spec.name)
        self.reads_aspect_ratio = "height" not in self.sizes
        labels = matched_labels(detector_classes(spec.name), classes, spec.class_map)
        self.register_buffer("labels", torch.tensor(labels))
        if spec.image_size:
            shortest = min(self.sizes.values())
            self.sizes = {key: side * spec.image_size // shortest for key, side in self.sizes.items()}
            with hub.loading(spec.name, f"{_KIND} for MODEL.HUB_DETECTOR.IMAGE_SIZE {spec.image_size}"):
                self.to(device)(_trial_image().to(device))

    def forward(self, image: Tensor) -> Candidates:
        output = self.network(pixel_values=self.normalise(image, *self._input_size(image)))
        logits = output.logits[0].float()
        has_no_object_class = logits.shape[1] > len(self.labels)
        probabilities = logits.softmax(1)[:, :-1] if has_no_object_class else logits.sigmoid()
        # A box that shows a class which we lack must not pass as the likeliest one that we have.
        scores, columns = probabilities.max(1)
        labels = self.labels[columns]
        scores = torch.where(labels > 0, scores, 0)
        boxes = box_convert(output.pred_boxes[0].float(), "cxcywh", "xyxy")
        return Candidates(boxes, labels, scores, output.last_hidden_state[0, -len(logits) :])

    def _input_size(self, image: Tensor) -> tuple[int, int]:
        if "height" in self.sizes:
            return self.sizes["height"], self.sizes["width"]
        height, width, _ = image.shape
        shorter, longer = torch.sym_min(height, width), torch.sym_max(height, width)
        if self.is_yolos:
            return self._yolos_side(height, shorter, longer), self._yolos_side(width, shorter, longer)
        new_shorter = self.sizes["shortest_edge"]
        if "longest_edge" in self.sizes:
            new_shorter = torch.sym_min(new_shorter, self.sizes["longest_edge"] * shorter // longer)
        new_height, new_width = height * new_shorter // shorter, width * new_shorter // shorter
        return torch.sym_max(_LEAST_SIDE, new_height), torch.sym_max(_LEAST_SIDE, new_width)

    def _yolos_side(self, side: int, shorter: Any, longer: Any) -> int:
        """A whole number of patches, or the boxes would be shares of an image that has lost a strip."""
        new_side = side * self.sizes["shortest_edge"] // shorter
        if "longest_edge" in self.sizes:
            new_side = torch.sym_min(new_side, (2 * side * self.sizes["longest_edge"] + longer) // (2 * longer))
        return torch.sym_max(1, new_side // _YOLOS_MULTIPLE) * _YOLOS_MULTIPLE

    def _check_prepares_as(self, processor: Any, name: str) -> None:
        """The processor cannot be exported, so it is imitated. Refuse one that also pads, crops or swaps colours."""
        model, _ = hub.split_revision(name)
        if not self.sizes.keys() >= {"height", "width"} and "shortest_edge" not in self.sizes:
            raise InputError(f"{model}: resizes its images in a way that is not supported: {self.sizes}")
        image = _trial_image()
        ours = self.normalise(image, *self._input_size(image))
        with hub.loading(name, _KIND):
            theirs = processor(Image.fromarray(image.numpy()), return_tensors="pt")["pixel_values"].float()
        has_same_size = all(abs(our - their) <= 2 for our, their in zip(ours.shape, theirs.shape, strict=True))
        difference = F.adaptive_avg_pool2d(ours, 4) - F.adaptive_avg_pool2d(theirs, 4)
        if not has_same_size or difference.abs().max() > 0.05:
            raise InputError(
                f"{model}: its {type(processor).__name__} does more to an image than resize and normalise it, "
                "which is not supported; see its preprocessor_config.json"
            )


def _trial_image() -> Tensor:
    """[96, 128, 3] in which red rises downwards and green to the right."""
    rows, columns = torch.meshgrid(torch.arange(96), torch.arange(128), indexing="ij")
    return torch.stack([2 * rows, columns, torch.full_like(rows, 200)], 2).to(torch.uint8)


def _network(auto_class: str, name: str, device: torch.device) -> Any:
    return shared_network(hub.pinned(name), device, lambda: pretrained_network(auto_class, name, _KIND))


def _normaliser(processor: Any) -> Normaliser:
    mode = "bicubic" if processor.resample == _PILLOW_BICUBIC else "bilinear"
    antialias = not type(processor).__name__.startswith("RfDetr")  # which has no setting for that
    if not processor.do_normalize:
        return Normaliser((0.0, 0.0, 0.0), (1.0, 1.0, 1.0), mode, antialias)
    return Normaliser(tuple(processor.image_mean), tuple(processor.image_std), mode, antialias)
