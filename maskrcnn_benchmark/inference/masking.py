"""The masks of `sgg predict --masks`. Every box gets one, likely or not, since `sgg score` ranks them all."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace

import torch

from maskrcnn_benchmark.common import hub
from maskrcnn_benchmark.common.errors import InputError, first_few
from maskrcnn_benchmark.data.readers.images import read_image
from maskrcnn_benchmark.inference.inputs import Inputs
from maskrcnn_benchmark.inference.predictor import Predicted
from maskrcnn_benchmark.modeling.sam import SAM, Segmenter
from maskrcnn_benchmark.structures import masks

logger = logging.getLogger(__name__)


def mask_model(name: str | None) -> str:
    """The name with its revision. The extra is asked for first, since the model may have to be downloaded."""
    masks.coco()
    return hub.pinned(name or SAM)


class Masker:
    def __init__(self, model: str, inputs: Inputs, device: torch.device):
        if without_file := [name for name, file in inputs.images.items() if not file]:
            raise InputError(f"{inputs.path}: --masks needs a 'file' for each image, such as {first_few(without_file)}")
        self.failures = inputs.failures
        self.segmenter = Segmenter(model, device)

    def __call__(self, stream: Iterable[Predicted]) -> Iterator[Predicted]:
        """Each with its masks. A file that cannot be read is left out, and counts among the input's failures."""
        for predicted in stream:
            source = predicted.source
            try:
                image = source.image or read_image(source.record, source.resize.of_photographs)
            except InputError as error:  # only a model without pixels gets this far
                logger.warning(f"Skipped {error}")
                self.failures.append(str(error))
                continue
            yield replace(predicted, masks=self.segmenter(image, predicted.prediction.boxes))
