"""A feature for each box from a pretrained network, which resizes the images by itself."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from maskrcnn_benchmark.common import hub
from maskrcnn_benchmark.common.devices import to_device
from maskrcnn_benchmark.common.digests import arrays_digest, data_digest
from maskrcnn_benchmark.modeling.perception.base import PERCEPTIONS, Percept, Perception
from maskrcnn_benchmark.modeling.perception.cache import FeatureCache
from maskrcnn_benchmark.modeling.perception.per_object.box_averages import (
    BoxAverager,
    averages_of,
    feature_width,
    hub_name,
)
from maskrcnn_benchmark.modeling.perception.per_object.pixels import size_of
from maskrcnn_benchmark.modeling.perception.spec import PerceptionSpec
from maskrcnn_benchmark.modeling.pretrained import LOADING
from maskrcnn_benchmark.structures.annotations import Task
from maskrcnn_benchmark.structures.batch import Batch, BatchPixels, Sample

_CACHE_VERSION = 3  # raise it when the same settings come to give other tensors


@dataclass(frozen=True)
class Picture:
    """An image whose pixels are read only if a network has to run on them, and the boxes that it is asked about."""

    size: tuple[int, int]  # its width and height
    digest: Callable[[], str] | None  # of its file; None if its outputs are not to be cached
    pixels: Callable[[], Tensor]  # [H, W, 3] uint8, on the device
    boxes: np.ndarray | None = None  # [N, 4]
    outputs: dict[str, Any] = field(default_factory=dict)  # by network. Copies with other boxes share them


@PERCEPTIONS.register("box_averages", title="box averages")
class BoxAverages(Perception):
    """A box's feature is the mean of a timm backbone's last feature map over that box.

    These features are small enough to cache for any data set. The boxes come from the annotations, or from
    DATASETS.DETECTIONS.

    Details:
        - Set `MODEL.BACKBONE.CONV_BODY` to `timm/NAME`, or to `timm/FOLDER` for a local copy. The network sees each
          image as a square, whose side is `MODEL.BACKBONE.IMAGE_SIZE`.
        - The frozen network is loaded when it is first needed. A checkpoint only names it.
    """

    reads_pixels = False
    works_per_object = True

    def __init__(self, spec: PerceptionSpec):
        super().__init__(replace(spec, backbone=None))
        assert spec.per_object is not None
        self.settings = spec.per_object
        self.box_channels = feature_width(self.settings.timm_name) if self.settings.timm_name else 0
        self._networks: dict[str, nn.Module] = {}  # not submodules, so that they stay out of checkpoints
        self._identities: dict[str, str] = {}
        self._cache = FeatureCache(self.settings.cache_folder, self.settings.cache_bytes)

    def averager(self) -> BoxAverager:
        settings = self.settings
        return self._network("backbone", lambda: BoxAverager(settings.timm_name, settings.image_size, self.device))

    def forward(self, batch: Batch, task: Task, with_maps: bool, for_training: bool = False) -> Percept:
        return self._perceive(batch, task, with_maps and self.box_channels > 0, for_training)

    def _perceive(self, batch: Batch, task: Task, with_features: bool, for_training: bool) -> Percept:
        """For boxes that are given, or that come from a file."""
        if not task.boxes_given and for_training and self.settings.adds_truth:
            batch = replace(batch, samples=tuple(with_truth(sample) for sample in batch.samples))
        features = None
        if with_features:
            pictures = [self._picture(sample, _boxes_of(sample, task)) for sample in batch.samples]
            features = torch.cat(self._describe(pictures))
        return self._percept(batch, task, features)

    def _percept(self, batch: Batch, task: Task, features: Tensor | None) -> Percept:
        percept = Perception.forward(self, batch, task, with_maps=False)
        return replace(percept, pixels=BatchPixels(batch), box_features=features)

    def _describe(self, pictures: Sequence[Picture]) -> list[Tensor]:
        """For each picture, the [N, D] features of its boxes, in float32."""

        def identity() -> object:
            return hub.split_revision(hub.pinned(hub_name(self.settings.timm_name)))[1], self.settings.image_size

        @torch.no_grad()
        def compute(some: Sequence[Picture]) -> list[list[Tensor]]:
            cells = run_once("backbone", self.averager().cells, some)
            sizes = [size_of(picture.pixels()) for picture in some]
            return [[stored_form(rows)] for rows in map(averages_of, cells, self._boxes_on_device(some), sizes)]

        return [averages.float() for [averages] in self._cached("backbone", identity, pictures, compute)]

    def _picture(self, sample: Sample, boxes: np.ndarray | None = None) -> Picture:
        digest = cache(sample.unread.digest) if sample.unread and self.settings.cache_bytes else None
        pixels = cache(lambda: sample.read_pixels().to(self.device, non_blocking=True))
        return Picture(sample.size, digest, pixels, boxes)

    def _boxes_on_device(self, pictures: Sequence[Picture]) -> list[Tensor]:
        return [to_device(np.asarray(picture.boxes), self.device) for picture in pictures]

    def _network(self, role: str, load: Callable[[], nn.Module]) -> Any:
        with LOADING:
            if role not in self._networks:
                self._networks[role] = load()
            return self._networks[role]

    def _cached(
        self,
        role: str,
        identity: Callable[[], object],
        pictures: Sequence[Picture],
        compute: Callable[[Sequence[Picture]], list[list[Tensor]]],
    ) -> list[list[Tensor]]:
        """What `compute` gives for each picture. `identity` gives all else that decides it.

        On a GPU it gets all that the cache lacks at once. A CPU gains nothing by that, and gets one at a time, so that
        an image's result does not depend on its batch.
        """
        keys = [self._key(role, identity, picture) for picture in pictures]
        results = [self._cache.read(*key, self.device) if key else [] for key in keys]
        missing = [number for number, tensors in enumerate(results) if not tensors]
        groups = [missing] if missing and self.device.type != "cpu" else [[number] for number in missing]
        for group in groups:
            for number, tensors in zip(group, compute([pictures[number] for number in group]), strict=True):
                results[number] = tensors
                if key := keys[number]:
                    self._cache.write(*key, tensors)
        return results

    def _key(self, role: str, identity: Callable[[], object], picture: Picture) -> tuple[str, str] | None:
        """Digests of the network and of its input."""
        if picture.digest is None:
            return None
        if role not in self._identities:
            self._identities[role] = repr(identity())
        device_type = self.device.type
        precision = str(torch.get_autocast_dtype(device_type)) if torch.is_autocast_enabled(device_type) else ""
        network = data_digest([_CACHE_VERSION, role, self._identities[role], device_type, precision])
        boxes = None if picture.boxes is None else arrays_digest([picture.boxes])
        return network, data_digest([picture.digest(), boxes])


def run_once(name: str, network: Callable[[list[Tensor]], Sequence[Any]], pictures: Sequence[Picture]) -> list[Any]:
    """The network's output for each picture. Training asks about detected and then true boxes, for one pass."""
    if new := [picture for picture in pictures if name not in picture.outputs]:
        for picture, output in zip(new, network([picture.pixels() for picture in new]), strict=True):
            picture.outputs[name] = output
    return [picture.outputs[name] for picture in pictures]


def stored_form(features: Tensor) -> Tensor:
    """Half precision halves the cache. Features are rounded with or without it, so that it changes no result.

    Make them float32 again before any other use: a CPU's autocast to bfloat16 refuses to join float16 tensors.
    """
    return features.half()


def with_truth(sample: Sample) -> Sample:
    """The sample whose detections are followed by its annotated objects, with a score of 1."""
    found = sample.detections
    assert found is not None
    joined = replace(
        found,
        boxes=np.concatenate([found.boxes, sample.boxes]),
        labels=np.concatenate([found.labels, sample.labels]),
        scores=np.concatenate([found.scores, np.ones(len(sample.boxes), np.float32)]),
    )
    return replace(sample, detections=joined)


def _boxes_of(sample: Sample, task: Task) -> np.ndarray:
    return sample.boxes if task.boxes_given or sample.detections is None else sample.detections.boxes
