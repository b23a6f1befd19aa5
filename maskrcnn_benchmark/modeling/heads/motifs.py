"""MOTIFS (Zellers et al., Neural Motifs, CVPR 2018), as Scene-Graph-Benchmark builds it."""

from maskrcnn_benchmark.modeling.heads.base import HEADS, HeadSpec, RelationHead
from maskrcnn_benchmark.modeling.heads.shared.context import PairProduct
from maskrcnn_benchmark.modeling.heads.shared.motifs_context import MotifsContext
from maskrcnn_benchmark.modeling.layers.linear import role_projection, xavier_linear
from maskrcnn_benchmark.modeling.relation.scene import Scene
from maskrcnn_benchmark.structures.outputs import HeadOutput


@HEADS.register("MotifPredictor", title="MOTIFS", subtree="MOTIFS")
class Motifs(RelationHead):
    """Gives each object a context with LSTMs, and classifies a pair from its two contexts and its union feature.

    Details:
        - Its outputs match Scene-Graph-Benchmark's on synthetic weights, at full width and in all three tasks.
          Scene-Graph-Benchmark's checkpoints load.
    """

    scores_each_pair_alone = True
    output_layers = ("product.joint.", "classifier.")
    classifier_is_linear = True

    def __init__(self, spec: HeadSpec):
        super().__init__()
        self.context = MotifsContext(spec)
        self.roles = role_projection(spec.hidden_dim)
        self.product = PairProduct(spec, spec.use_vision)
        self.classifier = xavier_linear(spec.pooling_dim, spec.num_predicates)
        self.reads_unions = spec.use_vision
        self.unused_weights = ("context.decoder.",) if spec.labels_given else ()

    def forward(self, scene: Scene) -> HeadOutput:
        context = self.context(scene)
        roles = self.roles(context.edges)  # [N, 2 * hidden] as a subject, and as an object
        features = self.product(roles, scene)  # [P, pooling_dim]
        return HeadOutput(self.classifier(features), features, context.logits, context.labels, context.label_embeddings)
