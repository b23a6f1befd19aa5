"""Small systems and their batches, built as a run builds them."""

from dataclasses import replace

import torch
from helpers import TINY, words

from maskrcnn_benchmark.config.loading import load_config
from maskrcnn_benchmark.data.loader import InferenceBatches
from maskrcnn_benchmark.data.statistics import count_statistics
from maskrcnn_benchmark.engine import build_data
from maskrcnn_benchmark.engine.build_system import new_system
from maskrcnn_benchmark.structures.scene_graph import Detections

CPU = torch.device("cpu")


def built(shapes, *overrides, device=CPU):
    """A new system, a training batch and a test batch."""
    cfg = load_config(TINY, words("DATASETS.ROOT", shapes, *overrides))
    split = build_data.build_catalog(cfg).read("shapes/train.json")
    stats = count_statistics(split)
    torch.manual_seed(0)
    training = build_data.build_training_batches(
        cfg, build_data.build_training_source(cfg, split, split.vocabulary), stats
    )
    return new_system(cfg, stats, None, device), training[0], InferenceBatches(training.source, 3)[0]


def with_boxes(sample, count):
    found = sample.detections and Detections(*(values[:count] for values in vars(sample.detections).values()))
    return replace(
        sample,
        boxes=sample.boxes[:count],
        labels=sample.labels[:count],
        relations=sample.relations[:0],
        detections=found,
    )
