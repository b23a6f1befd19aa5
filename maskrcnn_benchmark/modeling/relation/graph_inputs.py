"""Node and edge features for the message-passing heads that come from PySGG."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from maskrcnn_benchmark.modeling.layers.linear import xavier_linear
from maskrcnn_benchmark.modeling.relation import geometry
from maskrcnn_benchmark.modeling.relation.context import ObjectInput
from maskrcnn_benchmark.modeling.relation.head import HeadSpec
from maskrcnn_benchmark.modeling.relation.scene import Scene


class GraphInputs(nn.Module):
    upstream_names: ClassVar = {
        "context_layer.pairwise_feature_extractor.": "graph_inputs.",
        "obj_embed_on_prob_dist.": "inputs.embedding.",
        "obj_embed_on_pred_label.": "label_embedding.",
        **{f"graph_inputs.{old}": f"graph_inputs.{new}" for old, new in ObjectInput.upstream_names.items()},
        "obj_hidden_linear.": "summary.",
        "obj_feat_aug_finalize_fc.0.": "node.",
        "pairwise_obj_feat_updim_fc.": "roles.",
        "spt_emb.": "spatial.",
        "pairwise_rel_feat_finalize_fc.0.": "edge.",
        "rel_feature_up_dim.": "widen.",
    }

    def __init__(self, spec: HeadSpec):
        super().__init__()
        hidden, width = spec.hidden_dim, spec.pooling_dim
        self.inputs = ObjectInput(spec)
        self.label_embedding = spec.label_embedding()
        self.summary = nn.Linear(self.inputs.width, hidden)
        described = spec.embed_dim + spec.feature_dim + hidden
        self.node, self.roles = nn.Linear(described, width), nn.Linear(described, 2 * hidden)
        self.spatial = nn.Sequential(
            nn.Linear(geometry.CORNER_CODE_DIM, hidden), nn.ReLU(), nn.Linear(hidden, 2 * hidden), nn.ReLU()
        )
        self.edge = nn.Linear(2 * hidden, width)
        self.widen = nn.Identity() if width == spec.feature_dim else xavier_linear(spec.feature_dim, width)

    def forward(self, scene: Scene, labels: Tensor) -> tuple[Tensor, Tensor]:
        """[N, pooling_dim] and [P, pooling_dim]."""
        pairs = scene.pairs
        described = torch.cat(
            [self.label_embedding(labels), scene.object_features, self.summary(self.inputs(scene))], 1
        )
        as_subject, as_object = self.roles(described).chunk(2, dim=1)
        joint = torch.cat([pairs.of_subject(as_subject), pairs.of_object(as_object)], 1)
        joint = joint * self.spatial(geometry.corner_code(scene.objects, pairs))
        return self.node(described).relu(), self.edge(joint).relu() + self.widen(scene.union_features)
