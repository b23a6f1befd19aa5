"""Small models with their losses and batches, built as a run builds them."""

from dataclasses import replace

import torch
from helpers import TINY, words

from maskrcnn_benchmark.assembly.data import build_catalog, build_training_batches, prepare_training_split
from maskrcnn_benchmark.assembly.model import new_model
from maskrcnn_benchmark.assembly.objective import build_objective
from maskrcnn_benchmark.assembly.spec import model_spec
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
    """The objective of a new model, a training batch and a test batch."""
    cfg = load_config(TINY, words("DATASETS.ROOT", shapes, *overrides))
    split = build_catalog(cfg).read("shapes/train.json")
    stats = count_statistics(split)
    prepared = prepare_training_split(cfg, split, split.vocabulary)
    torch.manual_seed(0)
    model = new_model(model_spec(cfg, stats), Runtime(device, dtype))
    training_batch = build_training_batches(cfg, prepared, stats)[0]
    return build_objective(cfg, model, stats), training_batch, InferenceBatches(prepared, 3)[0]


def with_boxes(sample, count):
    """The image with only its first boxes and detections, and no relations."""
    found = sample.detections
    if found is not None:
        found = Detections(found.boxes[:count], found.labels[:count], found.scores[:count])
    boxes, labels = sample.boxes[:count], sample.labels[:count]
    return replace(sample, boxes=boxes, labels=labels, relations=sample.relations[:0], detections=found)


def check_step(objective, batch):
    """A step's loss and gradients must be finite. Returns the trainable parameters that got no gradient."""
    objective.zero_grad()
    loss = sum(objective.train()(batch, len(batch.samples)).values())
    assert loss.isfinite()
    trainable = objective.trainable_parameters()
    if trainable:
        with torch.device("cpu"), torch.autocast(loss.device.type, enabled=False):
            loss.backward()
    assert all(parameter.grad.isfinite().all() for parameter in trainable.values() if parameter.grad is not None)
    return [name for name, parameter in trainable.items() if parameter.grad is None]


def training_step(objective, batch):
    """The losses of a batch, and the model's output from which they came."""
    outputs = []
    with objective.model.relation_model.register_forward_hook(lambda _, __, output: outputs.append(output)):
        return objective.train()(batch, len(batch.samples)), outputs[0]


def training_output(objective, batch):
    return training_step(objective, batch)[1]


def inference_output(objective, batch):
    return objective.eval().model(batch, objective.model.spec.task)


@torch.no_grad()
def predicted(objective, batch, with_features=False):
    return objective.eval().model.predict(batch, objective.model.spec.task, with_features)
