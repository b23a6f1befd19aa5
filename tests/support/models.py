"""Small models with their losses and batches, built as a run builds them."""

from dataclasses import replace

import torch
from helpers import TINY, words

from maskrcnn_benchmark.assembly.data import build_catalog, build_training_batches, prepare_training_split
from maskrcnn_benchmark.assembly.loader import new_model
from maskrcnn_benchmark.common.devices import Runtime
from maskrcnn_benchmark.config.loading import load_config
from maskrcnn_benchmark.data.loader import InferenceBatches
from maskrcnn_benchmark.data.statistics import count_statistics
from maskrcnn_benchmark.structures.prediction import Detections

CPU = torch.device("cpu")


class Given(torch.nn.Module):
    """A feature source that returns the case's features."""

    def __init__(self, features):
        super().__init__()
        self.features = features.requires_grad_()

    def forward(self, *_):
        return self.features


def built(shapes, *overrides, device=CPU, dtype=torch.float32):
    """A new model that is ready to train, a training batch and a test batch."""
    cfg = load_config(TINY, words("DATASETS.ROOT", shapes, *overrides))
    split = build_catalog(cfg).read("shapes/train.json")
    stats = count_statistics(split)
    prepared = prepare_training_split(cfg, split, split.vocabulary)
    torch.manual_seed(0)
    model = new_model(cfg, stats, Runtime(device, dtype))
    training_batch = build_training_batches(cfg, prepared, stats)[0]
    model.start_training(stats)
    return model, training_batch, InferenceBatches(prepared, 3)[0]


def with_boxes(sample, count):
    """The image with only its first boxes and detections, and no relations."""
    found = sample.detections
    if found is not None:
        found = Detections(found.boxes[:count], found.labels[:count], found.scores[:count])
    boxes, labels = sample.boxes[:count], sample.labels[:count]
    return replace(sample, boxes=boxes, labels=labels, relations=sample.relations[:0], detections=found)


def check_step(model, batch):
    """A step's loss and gradients must be finite. Returns the trainable parameters that got no gradient."""
    model.zero_grad()
    loss = sum(model.train().losses(batch).values())
    assert loss.isfinite()
    trainable = model.trainable_parameters()
    if trainable:
        with torch.device("cpu"), torch.autocast(loss.device.type, enabled=False):
            loss.backward()
    assert all(parameter.grad.isfinite().all() for parameter in trainable.values() if parameter.grad is not None)
    return [name for name, parameter in trainable.items() if parameter.grad is None]


def training_step(model, batch):
    """The losses of a batch, and the model's output from which they came."""
    outputs = []
    with model.relation_model.register_forward_hook(lambda _, __, output: outputs.append(output)):
        return model.train().losses(batch), outputs[0]


def training_output(model, batch):
    return training_step(model, batch)[1]


def inference_output(model, batch):
    return model.eval()(batch, model.spec.task)


@torch.no_grad()
def predicted(model, batch, with_features=False):
    return model.eval().checked_predictions(batch, model.spec.task, with_features)
