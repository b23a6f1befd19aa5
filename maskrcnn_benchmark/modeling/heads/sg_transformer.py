"""SG-Transformer (Yu et al., CogTree, IJCAI 2021): pairs are tokens that attend to their image's objects."""

import torch
from torch import nn

from maskrcnn_benchmark.common.registry import Count, Share
from maskrcnn_benchmark.modeling.heads.base import HEADS, HeadSpec, RelationHead
from maskrcnn_benchmark.modeling.heads.shared.attention_context import ObjectAttention
from maskrcnn_benchmark.modeling.heads.shared.context import POSITION_DIM
from maskrcnn_benchmark.modeling.layers.attention import AttentionBlock, BlockShape
from maskrcnn_benchmark.modeling.layers.linear import PairLinear, role_projection, xavier_linear
from maskrcnn_benchmark.modeling.relation.scene import Scene
from maskrcnn_benchmark.structures.outputs import HeadOutput


@HEADS.register("SGTransformerPredictor", title="SG-Transformer", subtree="SG_TRANSFORMER")
class SGTransformer(RelationHead):
    """Self-attention encodes the objects, and the pairs then attend to them.

    Args:
        hidden_dim: The width of the object and pair tokens.
        obj_layer: Blocks of self-attention that encode the objects.
        rel_layer: Blocks in which the pairs attend to the objects.
        num_head: Attention heads in a block.
        key_dim: The width of one attention head's queries and keys.
        val_dim: The width of one attention head's values.
        inner_dim: The hidden width of a block's feed-forward network.
        dropout_rate: The dropout rate in the attention blocks, and in the encoding of the boxes.

    Details:
        - CogTree's code and SCR's code share a bug: the pairs of a batch's later images read the label embeddings and
          positions of its first image. Here each image reads its own, which is what their code does with a batch of one
          image.
        - Its outputs, losses and gradients match CogTree's code to 2e-5, on synthetic weights, at a narrow width, in
          PredCls and SGCls. Checkpoints of that code do not load.
    """

    scores_each_pair_alone = True
    output_layers = ("feature_of_", "classifier.")
    classifier_is_linear = True

    def __init__(
        self,
        spec: HeadSpec,
        *,
        hidden_dim: Count = 2052,
        obj_layer: Count = 3,
        rel_layer: Count = 2,
        num_head: Count = 12,
        key_dim: Count = 171,
        val_dim: Count = 171,
        inner_dim: Count = 2052,
        dropout_rate: Share = 0.1,
    ):
        super().__init__()
        shape = BlockShape(hidden_dim, num_head, key_dim, val_dim, inner_dim, dropout_rate)
        self.objects = ObjectAttention(spec, shape, obj_layer)
        # Both linear maps of a concatenation are split, so that their object parts run once per object.
        self.token_of_union = nn.Linear(spec.feature_dim, hidden_dim, bias=False)
        self.token_of_objects = PairLinear(spec.embed_dim + POSITION_DIM, hidden_dim)
        self.blocks = nn.ModuleList(AttentionBlock(shape) for _ in range(rel_layer))
        self.roles = role_projection(hidden_dim)
        self.feature_of_token = xavier_linear(hidden_dim, hidden_dim, bias=False)
        self.feature_of_roles = PairLinear(hidden_dim, hidden_dim)
        self.classifier = xavier_linear(hidden_dim, spec.num_predicates, bias=False)
        # Each pair of layers starts as the one layer that it stands for would.
        for layer in (self.token_of_union, self.token_of_objects):
            bound = (self.token_of_union.in_features + self.token_of_objects.in_features) ** -0.5
            nn.init.uniform_(layer.weight, -bound, bound)
        for layer in (self.feature_of_token, self.feature_of_roles):
            nn.init.normal_(layer.weight, std=(2 * hidden_dim) ** -0.5)
        self.unused_weights = ("objects.classifier.",) if spec.labels_given else ()

    def forward(self, scene: Scene) -> HeadOutput:
        pairs = scene.pairs
        objects = self.objects(scene)

        # A pair's token starts from its union feature, and the labels and positions of its objects.
        descriptions = torch.cat([objects.label_embeddings, objects.positions], 1)
        tokens = self.token_of_union(scene.union_features)  # [P, hidden]
        tokens = tokens + self.token_of_objects.of_pairs(descriptions, descriptions, pairs)
        for block in self.blocks:
            tokens = block(tokens, pairs.segments, objects.encoded, scene.objects.segments)

        features = self.feature_of_token(tokens) + self.feature_of_roles.of_roles(self.roles(objects.encoded), pairs)
        return HeadOutput(self.classifier(features), features, objects.logits, objects.labels, objects.label_embeddings)
