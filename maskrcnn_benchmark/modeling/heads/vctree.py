"""VCTree (Tang et al., Learning to Compose Dynamic Tree Structures for Visual Contexts, CVPR 2019)."""

from maskrcnn_benchmark.modeling.heads.base import HEADS, HeadSpec, RelationHead
from maskrcnn_benchmark.modeling.heads.shared.context import PairProduct
from maskrcnn_benchmark.modeling.heads.shared.tree_context import ClassPrior, TreeContext
from maskrcnn_benchmark.modeling.layers.linear import role_projection, xavier_linear
from maskrcnn_benchmark.modeling.relation.scene import Scene
from maskrcnn_benchmark.structures.outputs import HeadOutput


@HEADS.register("VCTreePredictor", title="VCTree", subtree="VCTREE")
class VCTree(RelationHead):
    """MOTIFS with tree LSTMs, over a tree of the objects that is grown from learned scores.

    Args:
        class_prior: The tree's table of class pairs starts from FREQ's log-probabilities: their mean or their sum over
            the predicates. Scene-Graph-Benchmark's sum is near -690 on VG150. That saturates the edge scorer, which
            then hardly learns.

    Details:
        - The configs under configs/paper set `CLASS_PRIOR sum`, as Scene-Graph-Benchmark does. The edge scorer's loss
          can then stay at ln 2.
        - Its outputs match Scene-Graph-Benchmark's on synthetic weights, at full width and in all three tasks.
          Scene-Graph-Benchmark's checkpoints load.
    """

    scores_each_pair_alone = True
    output_layers = ("product.joint.", "classifier.")
    classifier_is_linear = True

    def __init__(self, spec: HeadSpec, *, class_prior: ClassPrior = "mean"):
        super().__init__()
        self.context = TreeContext(spec, class_prior)
        self.roles = role_projection(spec.hidden_dim)
        self.product = PairProduct(spec)
        self.classifier = xavier_linear(spec.pooling_dim, spec.num_predicates)
        self.unused_weights = ("context.decoder.",) if spec.labels_given else ()

    def forward(self, scene: Scene) -> HeadOutput:
        context = self.context(scene)
        roles = self.roles(context.edges).relu()  # [N, 2 * hidden] as a subject, and as an object
        features = self.product(roles, scene)  # [P, pooling_dim]
        logits = self.classifier(features)
        return HeadOutput(logits, features, context.logits, context.labels, context.label_embeddings, context.losses)
