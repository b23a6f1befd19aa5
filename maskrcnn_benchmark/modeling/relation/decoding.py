"""From a network's output to ranked scene graphs."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from maskrcnn_benchmark.modeling.relation.labels import final_labels
from maskrcnn_benchmark.modeling.relation.relation_nms import relation_nms
from maskrcnn_benchmark.structures.graph import Objects, Pairs, by_image
from maskrcnn_benchmark.structures.scene_graph import SceneGraph


def decode(
    objects: Objects,
    pairs: Pairs,
    object_logits: Tensor,
    scorings: Iterable[Tensor],
    nms_threshold: float,
    with_relation_nms: bool,
    features: tuple[Tensor, Tensor] | None = None,
) -> Iterator[list[SceneGraph]]:
    """For each [P, R] table of predicate scores, one graph per image, with boxes in the resized image.

    A detection takes the box of its final label. `features` are [N, F] and [P, D] to go with the objects and pairs.
    """
    labels = final_labels(object_logits, objects, nms_threshold)
    rows = torch.arange(len(labels), device=labels.device)
    scores = objects.scores if objects.keeps_labels else object_logits.float().softmax(1)[rows, labels]
    boxes = objects.boxes if objects.class_boxes is None else objects.class_boxes[rows, labels]
    columns = [by_image(values, objects.segments.counts) for values in (boxes, labels, scores)]
    columns.append(by_image(pairs.within_images(objects), pairs.segments.counts))
    extras: list[dict[str, Any]] = [{} for _ in objects.segments.counts]
    if features is not None:
        per_image = (
            by_image(features[0].float(), objects.segments.counts),
            by_image(features[1].float(), pairs.segments.counts),
        )
        extras = [{"object_features": first, "pair_features": second} for first, second in zip(*per_image, strict=True)]
    for predicate_scores in scorings:
        tables = by_image(predicate_scores.float(), pairs.segments.counts)
        graphs = [SceneGraph(*fields, **extra) for *fields, extra in zip(*columns, tables, extras, strict=True)]
        if with_relation_nms:
            graphs = [relation_nms(graph) for graph in graphs]
        yield [graph.ranked() for graph in graphs]
