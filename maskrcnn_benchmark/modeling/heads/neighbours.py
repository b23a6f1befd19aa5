"""Our own head, made for a good trade-off between R and mR.

What else is in the image, and where, says much about which pairs are related and how.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskrcnn_benchmark.common.devices import to_device
from maskrcnn_benchmark.common.grouped import group_sum
from maskrcnn_benchmark.common.registry import Count
from maskrcnn_benchmark.modeling.heads.base import HEADS, HeadSpec, RelationHead
from maskrcnn_benchmark.modeling.layers import geometry
from maskrcnn_benchmark.modeling.layers.labels import expected_embedding
from maskrcnn_benchmark.modeling.layers.linear import PairLinear
from maskrcnn_benchmark.modeling.layers.normalisation import Standardised
from maskrcnn_benchmark.modeling.relation.pairs import pairs_of
from maskrcnn_benchmark.modeling.relation.scene import Scene
from maskrcnn_benchmark.structures.objects import Objects
from maskrcnn_benchmark.structures.outputs import HeadOutput

_HEADS = 4
_MESSAGE_DIM = 16  # of each
_MAX_SCORE = 15.0  # keeps its exponential finite
_TYPICAL_LOG_COUNT = 2.0  # of an image's objects


class NeighbourAttention(nn.Module):
    """Each object gathers messages from all others of its image. A message depends on both, and on their layout."""

    def __init__(self, width: int, dropout: float):
        super().__init__()
        hidden = _HEADS * _MESSAGE_DIM
        self.of_ends = PairLinear(width, hidden)
        self.of_layout = _linear_of_code(geometry.LAYOUT_CODE_DIM, hidden)
        self.score = nn.Linear(hidden, _HEADS)
        self.message = nn.Linear(hidden, hidden)
        self.dropout = nn.Dropout(dropout)
        self.output = nn.Linear(hidden + 1, width)

    def forward(self, nodes: Tensor, objects: Objects) -> Tensor:
        """[N, width] to what is added to them."""
        # All pairs, whichever are trained on or tested, so that an object's context is the same.
        links = pairs_of([np.argwhere(~np.eye(count, dtype=bool)) for count in objects.segments.counts], objects)
        hidden = self.of_ends.of_pairs(nodes, nodes, links) + self.of_layout(geometry.layout_code(objects, links))
        hidden = F.gelu(hidden)
        weights = self.score(hidden).float().clamp(max=_MAX_SCORE).exp()[..., None]  # [links, heads, 1]
        messages = self.message(hidden).unflatten(1, (_HEADS, _MESSAGE_DIM))

        # A softmax with one more choice, which is to listen to nobody.
        totals = 1 + group_sum(weights, links.subjects, len(nodes))
        gathered = group_sum(weights * messages, links.subjects, len(nodes)) / totals
        counts = np.repeat(objects.segments.counts, objects.segments.counts).astype(np.float32)
        crowding = to_device(np.log(counts) - _TYPICAL_LOG_COUNT, nodes.device)
        return self.output(torch.column_stack([self.dropout(gathered.flatten(1)), crowding]))


@HEADS.register("NeighboursPredictor", title="Neighbours", subtree="NEIGHBOURS")
class Neighbours(RelationHead):
    """Each object attends to the other objects of its image, and a residual MLP then classifies the pair.

    It reads the class names, the boxes and any object features.

    Args:
        hidden_dim: The width of the object and pair features.
        num_blocks: Residual blocks in the MLP that classifies a pair.

    Details:
        - In SGCls and SGDet it reports the detector's object labels.
        - It adds no FREQ under `sum` fusion.
        - It is the head of configs/boxes_only_best.yaml (docs/results.md#the-best-config).
    """

    uses_frequency = False
    reads_unions = False
    refines_labels = False
    classifier_is_linear = True

    def __init__(self, spec: HeadSpec, *, hidden_dim: Count = 128, num_blocks: Count = 2):
        super().__init__()
        width = hidden_dim
        self.reads_objects = spec.has_visual_features
        self.class_vectors = spec.label_embedding().requires_grad_(not spec.has_text_encoder)
        self.dropout = nn.Dropout(spec.dropout)
        self.of_name = nn.Linear(spec.embed_dim, width)
        self.of_box = _linear_of_code(geometry.BOX_CODE_DIM, width)
        self.of_features = nn.Linear(spec.feature_dim, width, bias=False) if self.reads_objects else None
        self.neighbours = NeighbourAttention(width, spec.dropout)

        self.ends = nn.Linear(width, 2 * width)
        self.factors = nn.Linear(width, 2 * width)
        self.of_layout = nn.Sequential(
            _linear_of_code(geometry.LAYOUT_CODE_DIM, width), nn.GELU(), nn.Linear(width, width)
        )
        self.blocks = nn.ModuleList(_block(width, spec.dropout) for _ in range(num_blocks))
        self.norm = nn.LayerNorm(width)
        self.classifier = nn.Linear(width, spec.num_predicates)
        counts = spec.stats.predicate_counts.clamp(min=1)
        self.classifier.bias.data.copy_((counts / counts.sum()).log())  # so that training starts from the prior

    def forward(self, scene: Scene) -> HeadOutput:
        objects, pairs = scene.objects, scene.pairs
        names = expected_embedding(objects.logits, self.class_vectors)  # [N, E]
        nodes = self.of_name(self.dropout(names)) + self.of_box(geometry.box_code(objects))
        if self.of_features is not None:
            nodes = nodes + self.of_features(scene.object_features)
        nodes = F.gelu(nodes)
        nodes = nodes + self.neighbours(nodes, objects)  # [N, hidden]

        subject_terms, object_terms = self.ends(nodes).chunk(2, dim=1)
        subject_factors, object_factors = self.factors(nodes).chunk(2, dim=1)
        hidden = pairs.of_subject(subject_terms) + pairs.of_object(object_terms)
        hidden = hidden + pairs.of_subject(subject_factors) * pairs.of_object(object_factors)
        hidden = hidden + self.of_layout(geometry.layout_code(objects, pairs))
        for block in self.blocks:
            hidden = hidden + block(hidden)
        features = self.dropout(self.norm(hidden))  # [P, hidden]
        return HeadOutput(self.classifier(features), features, objects.logits, objects.labels, names)


def _linear_of_code(width_in: int, width_out: int) -> nn.Module:
    """The values of a box or layout code differ in scale, and the small ones, such as overlaps, matter as much."""
    return nn.Sequential(Standardised(width_in), nn.Linear(width_in, width_out))


def _block(width: int, dropout: float) -> nn.Module:
    return nn.Sequential(
        nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Dropout(dropout), nn.Linear(2 * width, width)
    )
