"""Pretrained networks of the Hugging Face Hub, which see each image at its own size.

Their keys are under MODEL.HUB_DETECTOR and MODEL.BACKBONE.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from maskrcnn_benchmark.common import hub
from maskrcnn_benchmark.common.devices import to_device
from maskrcnn_benchmark.common.digests import arrays_digest, data_digest
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.modeling.perception.base import PERCEPTIONS, Percept, Perception
from maskrcnn_benchmark.modeling.perception.cache import FeatureCache
from maskrcnn_benchmark.modeling.perception.per_object.box_averages import BoxAverager, feature_width, hub_name
from maskrcnn_benchmark.modeling.perception.per_object.class_names import is_open_vocabulary, unfindable_classes
from maskrcnn_benchmark.modeling.perception.per_object.detector import Detector
from maskrcnn_benchmark.modeling.perception.per_object.networks import candidate_network, token_width
from maskrcnn_benchmark.modeling.perception.spec import PerceptionSpec
from maskrcnn_benchmark.modeling.pretrained import LOADING
from maskrcnn_benchmark.structures.annotations import Task
from maskrcnn_benchmark.structures.batch import Batch, BatchPixels, Sample
from maskrcnn_benchmark.structures.prediction import Detections

logger = logging.getLogger(__name__)

_CACHE_VERSION = 2  # raise it when the same settings come to give other tensors


@dataclass(frozen=True)
class _Picture:
    """An image whose pixels are read only if a network has to run on them."""

    digest: Callable[[], str] | None  # of its file; None if its outputs are not to be cached
    pixels: Callable[[], Tensor]  # [H, W, 3] uint8, on the device


@PERCEPTIONS.register("box_averages", title="box averages")
class BoxAverages(Perception):
    """Each given box gets the mean of a timm backbone's last feature map. It is small enough to cache for any data set.

    The networks are loaded when they are first needed, and are no submodules: a checkpoint only names them.
    """

    reads_pixels = False
    works_per_object = True

    def __init__(self, spec: PerceptionSpec):
        super().__init__(replace(spec, backbone=None))
        assert spec.per_object is not None
        self.settings = spec.per_object
        self.box_channels = feature_width(self.settings.timm_name) if self.settings.timm_name else 0
        self._networks: dict[str, nn.Module] = {}
        self._identities: dict[str, str] = {}
        self._cache = FeatureCache(self.settings.cache_folder, self.settings.cache_bytes)

    def averager(self) -> nn.Module:
        settings = self.settings
        return self._network("backbone", lambda: BoxAverager(settings.timm_name, settings.image_size, self.device))

    @torch.no_grad()
    def forward(self, batch: Batch, task: Task, with_maps: bool, for_training: bool = False) -> Percept:
        with_features = with_maps and self.box_channels > 0
        adds_truth = for_training and self.settings.adds_truth
        samples, features = [], []
        for sample in batch.samples:
            picture = self._picture(sample)
            if not task.boxes_given:
                found, of_found = self._detections(sample, picture, with_features)
                features.append(of_found)
                sample = replace(sample, detections=_with_truth(found, sample) if adds_truth else found)
            if with_features and (task.boxes_given or adds_truth):
                features.append(self._describe(picture, sample.boxes))
            samples.append(sample)

        percept = super().forward(replace(batch, samples=tuple(samples)), task, with_maps=False)
        box_features = torch.cat([rows for rows in features if rows is not None]) if with_features else None
        return replace(percept, pixels=BatchPixels(batch), box_features=box_features)

    def _detections(self, sample: Sample, picture: _Picture, with_features: bool) -> tuple[Detections, Tensor | None]:
        """The image's detections, and their [N, D] features if wanted."""
        assert sample.detections is not None
        features = self._describe(picture, sample.detections.boxes) if with_features else None
        return sample.detections, features

    def _describe(self, picture: _Picture, boxes: np.ndarray) -> Tensor:
        """[N, D] the features of given boxes, in float32."""

        def identity() -> object:
            return hub.split_revision(hub.pinned(hub_name(self.settings.timm_name)))[1], self.settings.image_size

        def compute() -> list[Tensor]:
            return [_stored_form(self.averager()(picture.pixels(), to_device(boxes, self.device)))]

        [averages] = self._cached("backbone", identity, picture, boxes, compute)
        return averages.float()

    def _picture(self, sample: Sample) -> _Picture:
        digest = cache(sample.unread.digest) if sample.unread and self.settings.cache_bytes else None
        pixels = cache(lambda: sample.read_pixels().to(self.device, non_blocking=True))
        return _Picture(digest, pixels)

    def _network(self, role: str, load: Callable[[], nn.Module]) -> Any:
        with LOADING:
            if role not in self._networks:
                self._networks[role] = load()
            return self._networks[role]

    def _cached(
        self,
        role: str,
        identity: Callable[[], object],
        picture: _Picture,
        boxes: np.ndarray | None,
        compute: Callable[[], list[Tensor]],
    ) -> list[Tensor]:
        """What `compute` gives for the picture and the boxes. `identity` gives all else that decides it."""
        if picture.digest is None:
            return compute()
        if role not in self._identities:
            self._identities[role] = repr(identity())
        device_type = self.device.type
        precision = str(torch.get_autocast_dtype(device_type)) if torch.is_autocast_enabled(device_type) else ""
        network = data_digest([_CACHE_VERSION, role, self._identities[role], device_type, precision])
        inputs = data_digest([picture.digest(), None if boxes is None else arrays_digest([boxes])])
        tensors = self._cache.read(network, inputs, self.device)
        if not tensors:
            tensors = compute()
            self._cache.write(network, inputs, tensors)
        return tensors


@PERCEPTIONS.register("hub", title="Hub detector")
class HubDetector(BoxAverages):
    """A detector of the Hub finds the objects. Their features are its tokens, a timm backbone's, both or none."""

    finds_boxes = True

    def __init__(self, spec: PerceptionSpec):
        super().__init__(spec)
        assert self.settings.detector is not None
        self.detection = self.settings.detector
        if self.detection.gives_tokens:
            self.box_channels += token_width(self.detection.name)
        self._has_checked_classes = False

    def detector(self) -> Detector:
        spec, classes = self.detection, self.spec.vocabulary.objects
        return self._network("detector", lambda: Detector(candidate_network(spec, classes, self.device), spec))

    def unfindable_classes(self, classes: tuple[str, ...]) -> str:
        return unfindable_classes(self.detection, classes)

    @cached_property
    def _is_open(self) -> bool:
        return is_open_vocabulary(self.detection.name)

    def _warn_of_unfindable_classes(self) -> None:
        if not self._has_checked_classes:
            self._has_checked_classes = True
            if sentence := self.unfindable_classes(self.spec.vocabulary.objects):
                logger.warning(sentence)

    def _detections(self, sample: Sample, picture: _Picture, with_features: bool) -> tuple[Detections, Tensor | None]:
        if sample.detections is not None:
            return super()._detections(sample, picture, with_features)
        if not self._is_open:  # an open one would load its tokenizer, which a run from the cache does without
            self._warn_of_unfindable_classes()

        def compute() -> list[Tensor]:
            self._warn_of_unfindable_classes()
            boxes, labels, scores, tokens = self.detector()(picture.pixels())
            if not scores.isfinite().all():
                raise InputError(f"image {sample.image_id}: the detector's output is NaN; check its weights and DTYPE")
            return [boxes, labels, scores, _stored_form(tokens if self.detection.gives_tokens else tokens[:, :0])]

        boxes, labels, scores, tokens = self._cached("detector", self._identity, picture, None, compute)
        found = Detections(boxes.cpu().numpy(), labels.cpu().numpy(), scores.cpu().numpy())
        return found, self._with_averages(tokens, picture, found.boxes) if with_features else None

    def _describe(self, picture: _Picture, boxes: np.ndarray) -> Tensor:
        if not self.detection.gives_tokens:
            return super()._describe(picture, boxes)

        def compute() -> list[Tensor]:
            return [_stored_form(self.detector().tokens_of(picture.pixels(), to_device(boxes, self.device)))]

        [tokens] = self._cached("detector", self._identity, picture, boxes, compute)
        return self._with_averages(tokens, picture, boxes)

    def _with_averages(self, tokens: Tensor, picture: _Picture, boxes: np.ndarray) -> Tensor:
        if not self.settings.timm_name:
            return tokens.float()
        return torch.cat([tokens.float(), super()._describe(picture, boxes)], 1)

    def _identity(self) -> object:
        """All that decides the detector's output."""
        _, revision = hub.split_revision(hub.pinned(self.detection.name))
        return replace(self.detection, name=revision), self.spec.vocabulary.objects


def _stored_form(features: Tensor) -> Tensor:
    """Half precision halves the cache. Features are rounded with or without it, so that it changes no result.

    Make them float32 again before any other use: a CPU's autocast to bfloat16 refuses to join float16 tensors.
    """
    return features.half()


def _with_truth(found: Detections, sample: Sample) -> Detections:
    """The detections, and then the annotated objects with a score of 1."""
    return Detections(
        boxes=np.concatenate([found.boxes, sample.boxes]),
        labels=np.concatenate([found.labels, sample.labels]),
        scores=np.concatenate([found.scores, np.ones(len(sample.boxes), np.float32)]),
    )
