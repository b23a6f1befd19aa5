"""A pretrained detector from the Hugging Face Hub. Its keys are under MODEL.HUB_DETECTOR.

images ─ trunk ─ (cache) ─ top ─ selection ─ objects

Without training it has no top, and the cache holds only the candidates that are selected.
"""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from types import ModuleType

import numpy as np
import torch
from torch import Tensor, nn

from maskrcnn_benchmark.common import hub
from maskrcnn_benchmark.common.devices import to_device
from maskrcnn_benchmark.common.digests import arrays_digest
from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.modeling.perception.base import PERCEPTIONS, Percept
from maskrcnn_benchmark.modeling.perception.per_object import closed_trunk, int8, open_trunk, selection
from maskrcnn_benchmark.modeling.perception.per_object.class_names import is_open_vocabulary, unfindable_classes
from maskrcnn_benchmark.modeling.perception.per_object.perceptions import (
    BoxAverages,
    Picture,
    run_once,
    stored_form,
    with_truth,
)
from maskrcnn_benchmark.modeling.perception.per_object.top import Top
from maskrcnn_benchmark.modeling.perception.per_object.top_loss import detection_losses
from maskrcnn_benchmark.modeling.perception.per_object.trunk import Candidates, Trunk
from maskrcnn_benchmark.modeling.perception.spec import HubDetectorSpec, PerceptionSpec
from maskrcnn_benchmark.structures.annotations import Task
from maskrcnn_benchmark.structures.batch import Batch, Sample
from maskrcnn_benchmark.structures.prediction import Detections

logger = logging.getLogger(__name__)

TOP, NETWORK = "top.", "network."  # the prefixes of the tensors of the parts that can be trained


def family_of(name: str) -> ModuleType:
    """The module that knows this kind of detector."""
    return open_trunk if is_open_vocabulary(name) else closed_trunk


@PERCEPTIONS.register("hub", title="Hub detector")
class HubDetector(BoxAverages):
    """Finds the objects. Their features can come from the detector, from a timm backbone, from both or from neither.

    Details:
        - The open detectors are OWL-ViT and OWLv2. They are asked for your class names through `PROMPTS`. OWL-ViT
          reads at most 16 tokens of a prompt, and does not tell `Apple` from `apple`.
        - The closed detectors are DETR, Conditional DETR, DAB-DETR, Deformable DETR, Table Transformer, YOLOS,
          RT-DETR, RT-DETRv2, D-FINE, DEIMv2, LW-DETR and RF-DETR. Their classes are matched with yours by name, in
          upper or lower case. A model that needs code of its own cannot be used.
        - An image is prepared as the detector's own image processor would, with two differences. A very wide or tall
          image may come out a pixel or two smaller, and OWLv2's large images are shrunk with another filter.
        - Each box keeps only its best class. `SCORE_THRESH`, `NMS` and `DETECTIONS_PER_IMG` under `MODEL.ROI_HEADS`
          then choose among the boxes.
        - The detector gives no feature maps. A pair's union feature is made from its two objects and their layout.
        - Checkpoints and exported models keep whatever was trained, and only name the frozen networks. A run that
          starts from such a model keeps the top unchanged under `TRAIN none`, and drops it if you name another
          detector.
        - `TRAIN all` trains the whole network except its text encoder. Dropout stays off, and batch norms keep their
          statistics. The detector's output is then not cached, and each checkpoint holds the whole network.
    """

    finds_boxes = True

    def __init__(self, spec: PerceptionSpec):
        super().__init__(spec)
        assert self.settings.detector is not None
        self.detection = detection = self.settings.detector
        if detection.gives_tokens:
            token_width, _ = family_of(detection.name).widths(detection.name)
            self.box_channels += token_width
        self.top = None
        if detection.top_widths is not None:
            mark = hub.weights_mark(detection.name) if spec.is_new else 0
            self.top = Top(*detection.top_widths, len(spec.vocabulary.objects), mark)
        self.network = family_of(detection.name).trainable_copy(detection.name) if detection.has_own_network else None
        self._has_checked_classes = False

    def trunk(self) -> Trunk:
        return self._network("detector", lambda: self.new_trunk(self.detection))

    def new_trunk(self, spec: HubDetectorSpec) -> Trunk:
        kind = open_trunk.OpenTrunk if self._is_open else closed_trunk.ClosedTrunk
        with torch.no_grad(), torch.autocast(self.device.type, enabled=False):
            return kind(spec, self.spec.vocabulary.objects, self.device, self.network).to(self.device).eval()

    @cached_property
    def queries(self) -> Tensor:
        """[C - 1, width] what the detector knows of each class's name. For a closed one the width is 0."""
        classes = self.spec.vocabulary.objects
        queries = open_trunk.name_queries(self.detection, classes) if self._is_open else torch.zeros(len(classes), 0)
        return queries.to(self.device)

    def trained_parts(self) -> dict[str, nn.Module]:
        parts = {TOP: self.top if self.detection.trains != "none" else None}
        parts[NETWORK] = self.network if self.detection.trains == "all" else None
        return {prefix: part for prefix, part in parts.items() if part is not None}

    def lr_factor(self, parameter_name: str) -> float:
        return self.detection.top_lr_factor if parameter_name.startswith(TOP) else self.detection.trunk_lr_factor

    def unfindable_classes(self, classes: tuple[str, ...]) -> str:
        learned: set[str] = set()
        if self.top is not None:
            has_row = zip(self.spec.vocabulary.objects, self.top.class_rows.any(1).tolist(), strict=True)
            learned = {name for name, is_learned in has_row if is_learned or self.detection.trains != "none"}
        return unfindable_classes(self.detection, classes, learned)

    def candidates(self, batch: Batch) -> Candidates:
        """What the top is given for this batch."""
        pictures = [self._picture(sample) for sample in batch.samples]
        return Candidates.stacked(self._candidates(pictures, with_tokens=True))

    def with_tokens(self, batch: Batch, task: Task) -> Percept:
        has_pixels = all(sample.has_pixels() for sample in batch.samples)
        return self._perceive(batch, task, with_features=has_pixels, for_training=False)

    def _perceive(self, batch: Batch, task: Task, with_features: bool, for_training: bool) -> Percept:
        if task.boxes_given or batch.samples[0].detections is not None:
            return super()._perceive(batch, task, with_features, for_training)
        if not self._is_open:  # an open one may load its tokenizer, which a run from the cache does without
            self._warn_of_unfindable_classes()
        pictures = [self._picture(sample) for sample in batch.samples]
        of_trunk = self._candidates(pictures, with_tokens=with_features)
        final, losses = of_trunk, {}
        if self.top is None:  # only the detections were worth keeping
            rows = [torch.arange(len(candidates.boxes), device=self.device) for candidates in final]
        else:
            corrected = self.top(Candidates.stacked(of_trunk), self.queries)
            final = [corrected.rows(image) for image in range(len(pictures))]
            rows = [selection.detected_rows(candidates.detached(), self.detection) for candidates in final]
            if for_training and self.trained_parts():
                losses = detection_losses(corrected, batch)

        samples = [self._with_detections(*each) for each in zip(batch.samples, final, rows, strict=True)]
        adds_truth = for_training and self.settings.adds_truth
        features = None
        if with_features:
            per_image = [each[kept] for each, kept in zip(self._features_of(of_trunk, pictures), rows, strict=True)]
            if adds_truth:
                asked = [replace(picture, boxes=each.boxes) for picture, each in zip(pictures, samples, strict=True)]
                per_image = [torch.cat(both) for both in zip(per_image, self._describe(asked, of_trunk), strict=True)]
            features = torch.cat(per_image)
        samples = [with_truth(sample) if adds_truth else sample for sample in samples]
        return replace(self._percept(replace(batch, samples=tuple(samples)), task, features), losses=losses)

    def _candidates(self, pictures: Sequence[Picture], with_tokens: bool) -> list[Candidates]:
        """Each image's candidates that are worth keeping."""
        keeps_tokens = with_tokens or self.top is not None

        def compute(some: Sequence[Picture]) -> list[Candidates]:
            self._warn_of_unfindable_classes()
            return [selection.worth_keeping(candidates, self.detection) for candidates in self._all_candidates(some)]

        @torch.no_grad()
        def to_store(some: Sequence[Picture]) -> list[list[Tensor]]:
            return [
                [boxes, logits, stored_form(tokens if keeps_tokens else tokens[:, :0])]
                for boxes, logits, tokens in compute(some)
            ]

        if self.detection.trains == "all":
            return compute(pictures)
        role = "detector with tokens" if keeps_tokens else "detector"
        stored = self._cached(role, self._identity, pictures, to_store)
        return [Candidates(boxes, logits, tokens.float()) for boxes, logits, tokens in stored]

    def _with_detections(self, sample: Sample, candidates: Candidates, rows: Tensor) -> Sample:
        kept = candidates.detached().rows(rows)
        labels, scores = selection.best_classes(kept)
        boxes = selection.in_pixels(kept.boxes, self._size_of(sample))
        table = torch.column_stack([boxes, labels, scores]).cpu().numpy()  # one copy, so one wait for the device
        if not np.isfinite(table).all():
            if self.detection.trains == "none" or not torch.is_grad_enabled():
                raise InputError(f"image {sample.image_id}: the detector's output is NaN; check its weights and DTYPE")
            table = np.nan_to_num(table)  # its loss is not finite either: float16 skips the step, and float32 stops
        return replace(sample, detections=Detections(table[:, :4], table[:, 4].astype(np.int64), table[:, 5]))

    def _features_of(self, candidates: Sequence[Candidates], pictures: Sequence[Picture]) -> list[Tensor]:
        """[K, D] for each image. They are those of the trunk's boxes, which do not move as a top learns."""
        tokens = [each.tokens.float() for each in candidates]
        if not self.settings.timm_name:
            return tokens
        asked = []
        for picture, each in zip(pictures, candidates, strict=True):
            boxes = selection.in_pixels(each.boxes.detach(), self._size_of(picture)).cpu().numpy()
            digest = None if self.detection.trains == "all" else picture.digest  # these boxes will not come again
            asked.append(replace(picture, boxes=boxes, digest=digest))
        averages = super()._describe(asked)
        return _joined(tokens, averages) if self.detection.gives_tokens else averages

    def _describe(self, pictures: Sequence[Picture], found: Sequence[Candidates] | None = None) -> list[Tensor]:
        """`found` are the pictures' candidates, if those are at hand."""
        if not self.settings.timm_name:
            return self._tokens(pictures, found)
        averages = super()._describe(pictures)
        return _joined(self._tokens(pictures, found), averages) if self.detection.gives_tokens else averages

    def _tokens(self, pictures: Sequence[Picture], found: Sequence[Candidates] | None) -> list[Tensor]:
        """[N, D] for each picture: a token for each of its boxes."""

        def chosen(some: Sequence[Picture], candidates: Sequence[Candidates]) -> Iterator[Tensor]:
            return map(selection.tokens_of, candidates, self._boxes_on_device(some), map(self._size_of, some))

        @torch.no_grad()
        def to_store(some: Sequence[Picture]) -> list[list[Tensor]]:
            return [[stored_form(rows)] for rows in chosen(some, self._all_candidates(some))]

        if self.top is None:  # the cache has too few candidates to choose from
            return [rows.float() for [rows] in self._cached("tokens", self._identity, pictures, to_store)]
        return [rows.float() for rows in chosen(pictures, found or self._candidates(pictures, with_tokens=True))]

    def _all_candidates(self, pictures: Sequence[Picture]) -> list[Candidates]:
        return run_once("detector", self.trunk().of_each, pictures)

    def _size_of(self, image: Sample | Picture) -> Tensor:
        return to_device(np.array(image.size, np.float32), self.device)

    @cached_property
    def _is_open(self) -> bool:
        return is_open_vocabulary(self.detection.name)

    def _warn_of_unfindable_classes(self) -> None:
        if not self._has_checked_classes:
            self._has_checked_classes = True
            if sentence := self.unfindable_classes(self.spec.vocabulary.objects):
                logger.warning(sentence)

    def _identity(self) -> object:
        """All that decides the trunk's output."""
        _, revision = hub.split_revision(hub.pinned(self.detection.name))
        if self.network is not None:
            revision = arrays_digest(tensor.cpu().numpy() for tensor in self.network.state_dict().values())
        spec = replace(self.detection, name=revision, trains="", top_lr_factor=0, trunk_lr_factor=0, gives_tokens=False)
        if self.top is not None:  # the selection comes after the cache
            spec = replace(spec, score_threshold=0, nms_threshold=0, max_detections=0)
        return spec, self.spec.vocabulary.objects, spec.is_fast and int8.kernels()


def _joined(tokens: Sequence[Tensor], averages: Sequence[Tensor]) -> list[Tensor]:
    return [torch.cat(both, 1) for both in zip(tokens, averages, strict=True)]
