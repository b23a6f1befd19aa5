"""SHA (Dong et al., Stacked Hybrid-Attention and Group Collaborative Learning for Unbiased SGG, CVPR 2022)."""

import torch

from maskrcnn_benchmark.common.registry import Count, Share
from maskrcnn_benchmark.modeling.heads.base import HEADS, HeadSpec, RelationHead
from maskrcnn_benchmark.modeling.heads.shared.attention_context import HybridEncoder, HybridObjects
from maskrcnn_benchmark.modeling.heads.shared.context import PairProduct
from maskrcnn_benchmark.modeling.layers.attention import BlockShape
from maskrcnn_benchmark.modeling.layers.linear import role_projection, xavier_linear
from maskrcnn_benchmark.modeling.relation.scene import Scene
from maskrcnn_benchmark.structures.outputs import HeadOutput


@HEADS.register("SHAPredictor", title="SHA", subtree="SHA")
class SHA(RelationHead):
    """Encodes the objects with hybrid layers, in which their appearance and their labels attend to each other.

    Args:
        obj_layer: Hybrid layers that encode the objects to classify them.
        rel_layer: Hybrid layers that encode them again for the pairs.
        num_head: Attention heads in a block.
        key_dim: The width of one attention head's queries and keys.
        val_dim: The width of one attention head's values.
        inner_dim: The hidden width of a block's feed-forward network.
        dropout_rate: The dropout rate in the attention blocks, and in the encoding of the boxes.

    Details:
        - It adds no FREQ under `sum` fusion, because the authors' code builds that table and never uses it.
        - The authors' code ends in two linear maps. Here they are one map of both inputs, so there is one bias in place
          of two.
        - Its outputs, losses and gradients match the authors' code to 1e-4, on synthetic weights, at a narrow width, in
          PredCls and SGCls. Checkpoints of that code do not load.
    """

    scores_each_pair_alone = True
    uses_frequency = False  # the release builds the table, and never adds it
    output_layers = ("product.joint.", "classifier.")
    classifier_is_linear = True

    def __init__(
        self,
        spec: HeadSpec,
        *,
        obj_layer: Count = 4,
        rel_layer: Count = 2,
        num_head: Count = 8,
        key_dim: Count = 64,
        val_dim: Count = 64,
        inner_dim: Count = 2048,
        dropout_rate: Share = 0.1,
    ):
        super().__init__()
        shape = BlockShape(spec.hidden_dim, num_head, key_dim, val_dim, inner_dim, dropout_rate)
        self.objects = HybridObjects(spec, shape, obj_layer)
        self.edge_encoder = HybridEncoder(spec.feature_dim + shape.width, spec.embed_dim, shape, rel_layer)
        self.roles = role_projection(shape.width)
        self.product = PairProduct(spec, spec.use_vision)
        self.reads_unions = spec.use_vision
        self.unused_weights = ("objects.classifier.",) if spec.labels_given else ()

        # The release adds a map of the product to a map of the two roles. Joined, they are what GCL replaces.
        widths = (spec.pooling_dim, 2 * shape.width)
        self.classifier = xavier_linear(sum(widths), spec.num_predicates)
        for columns in self.classifier.weight.data.split(widths, dim=1):
            torch.nn.init.xavier_normal_(columns)

    def forward(self, scene: Scene) -> HeadOutput:
        pairs = scene.pairs
        objects = self.objects(scene)
        described = torch.cat([scene.object_features, objects.encoded], 1)
        context = self.edge_encoder(described, objects.label_embeddings, scene.objects.segments)

        roles = self.roles(context)  # [N, 2 * hidden] as a subject, and as an object
        as_subject, as_object = roles.chunk(2, dim=1)
        product = self.product(roles, scene)  # [P, pooling_dim]
        features = torch.cat([product, pairs.of_subject(as_subject), pairs.of_object(as_object)], 1)
        return HeadOutput(self.classifier(features), features, objects.logits, objects.labels, objects.label_embeddings)
