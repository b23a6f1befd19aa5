"""How often a step makes the host wait for the device must not grow with the images or their objects.

Three exceptions lie beyond the sizes here. Inference waits once more past 8,192 pairs in a batch. NMS takes a call for
about every 10,000 candidates. The RPN repeats its NMS on more anchors for the images in which too few survive.
"""

import warnings

import pytest
import torch
from helpers import TASKS
from models import built, predicted, with_boxes
from torch.overrides import TorchFunctionMode

from maskrcnn_benchmark.modeling.heads.base import HEADS
from maskrcnn_benchmark.modeling.perception.faster_rcnn import box_operators
from maskrcnn_benchmark.structures.batch import Batch

WAITING = {
    "item",
    "tolist",
    "cpu",
    "nonzero",
    "unique",
    "nms",
    "bincount",
    "__bool__",
    "__int__",
    "__float__",
    "tensor",
}

# Every detection of the untrained detector gets a label, so that there are pairs to train on.
SETTINGS = ["RH.LOSS.NAME", "scr", "MODEL.ROI_HEADS.FG_IOU_THRESHOLD", 0, "MODEL.ROI_HEADS.BG_IOU_THRESHOLD", 0]


class CountWaits(TorchFunctionMode):
    """Counts, on a CPU, the calls that would wait on a GPU."""

    count = 0

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        name = getattr(function, "__name__", "")
        index = arguments[1] if name in ("__getitem__", "__setitem__") else ()
        masks = [
            part
            for part in (index if isinstance(index, tuple) else [index])
            if torch.is_tensor(part) and part.dtype == torch.bool
        ]
        self.count += name in WAITING or bool(masks)
        return function(*arguments, **(keywords or {}))


def small_and_large(batch):
    return Batch((with_boxes(batch.samples[0], 3),)), Batch(batch.samples * 2)


def step_and_prediction(model, batch):
    model.train().losses(batch)
    predicted(model, batch)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("head", list(HEADS))
def test_counted_on_a_cpu(shapes, head, task, monkeypatch):
    monkeypatch.setattr(box_operators, "_nms_by_group", box_operators.nms_at_once)
    model, batch, _ = built(shapes, "RH.PREDICTOR", head, *TASKS[task], *SETTINGS)
    counts = []
    for sized_batch in small_and_large(batch):
        with CountWaits() as waits:
            step_and_prediction(model, sized_batch)
        counts.append(waits.count)
    assert 0 < counts[0] == counts[1]


def test_training_the_detector(shapes, monkeypatch):
    monkeypatch.setattr(box_operators, "_nms_by_group", box_operators.nms_at_once)
    model, batch, _ = built(shapes, "MODEL.RELATION_ON", False)
    counts = []
    for sized_batch in small_and_large(batch):
        with CountWaits() as waits:
            model.train().losses(sized_batch)
        counts.append(waits.count)
    assert 0 < counts[0] == counts[1]


@pytest.mark.cuda
@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("head", list(HEADS))
def test_counted_by_cuda(shapes, head, task):
    torch.cuda.init()
    if not torch.cuda.is_initialized():
        pytest.skip("a simulated GPU has no driver to report the waits; test_counted_on_a_cpu counts them")
    model, batch, _ = built(shapes, "RH.PREDICTOR", head, *TASKS[task], *SETTINGS, device=torch.device("cuda"))
    step_and_prediction(model, batch)  # the first call sets the device up
    counts = []
    for sized_batch in small_and_large(batch.pin_memory()):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                step_and_prediction(model, sized_batch)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        counts.append(sum("synchroniz" in str(warning.message) for warning in caught))
    assert 0 < counts[1] <= counts[0] + 2  # some kernels choose another algorithm for more rows
