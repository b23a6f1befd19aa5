"""Scene-Graph-Benchmark's Transformer (Tang, 2020): MOTIFS with self-attention in place of the LSTMs."""

import torch
from torch import nn

from maskrcnn_benchmark.common.registry import Count, Share
from maskrcnn_benchmark.modeling.heads.base import HEADS, HeadSpec, RelationHead
from maskrcnn_benchmark.modeling.heads.shared.attention_context import ObjectAttention
from maskrcnn_benchmark.modeling.heads.shared.context import PairProduct
from maskrcnn_benchmark.modeling.layers.attention import AttentionBlock, BlockShape
from maskrcnn_benchmark.modeling.layers.linear import PairLinear, role_projection, xavier_linear
from maskrcnn_benchmark.modeling.relation.scene import Scene
from maskrcnn_benchmark.structures.outputs import HeadOutput


@HEADS.register("TransformerPredictor", title="Transformer", subtree="TRANSFORMER")
class Transformer(RelationHead):
    """Gives each object a context by self-attention, and classifies a pair from its two contexts and its union.

    Args:
        obj_layer: Attention blocks that encode the objects to classify them.
        rel_layer: Attention blocks that encode them again for the pairs.
        num_head: Attention heads in a block.
        key_dim: The width of one attention head's queries and keys.
        val_dim: The width of one attention head's values.
        inner_dim: The hidden width of a block's feed-forward network.
        dropout_rate: The dropout rate in the attention blocks, and in the encoding of the boxes.

    Details:
        - Its outputs match Scene-Graph-Benchmark's on synthetic weights, at full width and in all three tasks.
          Scene-Graph-Benchmark's checkpoints load.
    """

    scores_each_pair_alone = True
    output_layers = ("product.joint.", "classifier.", "role_classifier.")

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
        self.objects = ObjectAttention(spec, shape, obj_layer)
        self.project = nn.Linear(spec.feature_dim + shape.width + spec.embed_dim, shape.width)
        self.blocks = nn.ModuleList(AttentionBlock(shape) for _ in range(rel_layer))
        self.roles = role_projection(shape.width)
        self.product = PairProduct(spec, spec.use_vision)
        self.classifier = xavier_linear(spec.pooling_dim, spec.num_predicates)
        self.role_classifier = PairLinear(shape.width, spec.num_predicates)
        self.reads_unions = spec.use_vision
        self.unused_weights = ("objects.classifier.",) if spec.labels_given else ()

    def forward(self, scene: Scene) -> HeadOutput:
        segments = scene.objects.segments
        objects = self.objects(scene)

        # The edge context: the objects attend to each other again, now with their labels.
        context = self.project(torch.cat([scene.object_features, objects.encoded, objects.label_embeddings], 1))
        for block in self.blocks:
            context = block(context, segments, context, segments)

        roles = self.roles(context)  # [N, 2 * hidden] as a subject, and as an object
        features = self.product(roles, scene)  # [P, pooling_dim]
        logits = self.classifier(features) + self.role_classifier.of_roles(roles, scene.pairs)
        return HeadOutput(logits, features, objects.logits, objects.labels, objects.label_embeddings)
