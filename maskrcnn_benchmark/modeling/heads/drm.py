"""DRM (Li et al., Leveraging Predicate and Triplet Learning for Scene Graph Generation, CVPR 2024)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskrcnn_benchmark.common.distributed import global_mean
from maskrcnn_benchmark.common.registry import Count, NonNegative, Positive, Share
from maskrcnn_benchmark.modeling.heads.base import HEADS, HeadSpec, RelationHead
from maskrcnn_benchmark.modeling.heads.shared.attention_context import HybridEncoder, HybridObjects
from maskrcnn_benchmark.modeling.layers.attention import AttentionBlock, BlockShape
from maskrcnn_benchmark.modeling.layers.linear import joined_roles, two_layers
from maskrcnn_benchmark.modeling.relation.scene import Scene
from maskrcnn_benchmark.structures.outputs import HeadOutput


def _cross_attention(shape: BlockShape) -> AttentionBlock:
    block = AttentionBlock(shape)
    block.weight_dropout = 0.0  # the release drops no attention weights here
    return block


class PairObjectLayer(nn.Module):
    """Pairs and objects each attend to their own kind. Across, a pair sees its two objects and an object its pairs."""

    def __init__(self, shape: BlockShape, updates_objects: bool):
        super().__init__()
        self.pair_self = AttentionBlock(shape)
        self.pair_cross = _cross_attention(shape)
        self.object_self = AttentionBlock(shape) if updates_objects else None
        self.object_cross = _cross_attention(shape) if updates_objects else None

    def forward(self, edges: Tensor, nodes: Tensor, scene: Scene, touches: Tensor) -> tuple[Tensor, Tensor]:
        """[P, width] and [N, width] to the same. `touches` is [B, padded pairs, padded objects]."""
        of_pairs, of_objects = scene.pairs.segments, scene.objects.segments
        new_edges = self.pair_self(edges, of_pairs, edges, of_pairs)
        new_edges = new_edges + self.pair_cross(edges, of_pairs, nodes, of_objects, touches)
        if self.object_self is None or self.object_cross is None:
            return new_edges, nodes
        new_nodes = self.object_self(nodes, of_objects, nodes, of_objects)
        new_nodes = new_nodes + self.object_cross(nodes, of_objects, edges, of_pairs, touches.transpose(1, 2))
        return new_edges, new_nodes


class Branch(nn.Module):
    """What follows a branch's [P, width] context: its gate by the union feature, its classifier and its projectors."""

    def __init__(self, width: int, union_dim: int, contrast_dim: int, num_predicates: int):
        super().__init__()
        self.gate = nn.Linear(width, union_dim)
        self.classifier = two_layers(union_dim + width, union_dim, num_predicates)
        self.gated_projector = two_layers(union_dim, union_dim, contrast_dim)
        self.context_projector = two_layers(width, width, contrast_dim)

    def contrastive_loss(self, gated: Tensor, context: Tensor, kinds: Tensor, temperature: float) -> Tensor:
        """The sum over the two parts. `kinds` is [P]: pairs of one kind attract each other, unless it is 0 or less."""
        rows = torch.arange(len(kinds), device=kinds.device)
        related = (kinds > 0).nonzero()[:, 0]
        positives = (kinds[related, None] == kinds) & (related[:, None] != rows)  # [related, P]
        has_positive = positives.any(1).nonzero()[:, 0]
        anchors, positives = related[has_positive], positives[has_positive]

        errors = []
        for projected in (self.gated_projector(gated), self.context_projector(context)):
            units = F.normalize(projected.float(), dim=1)
            log_shares = ((units[anchors] @ units.T).float() / temperature).log_softmax(1)
            errors.append(-(log_shares * positives).sum(1) / positives.sum(1))
        return global_mean(errors[0] + errors[1])


@HEADS.register("DRMPredictor", title="DRM", subtree="DRM")
class DRM(RelationHead):
    """Adds the logits of a predicate branch and a triplet branch, which treat the pairs of an image as tokens.

    Contrastive losses make one branch gather the pairs of a predicate, and the other those of a triplet. The pair
    features are four parts side by side: each branch's gated part, and then its context.

    Args:
        obj_layer: Hybrid attention layers that encode the objects.
        rel_layer: Attention layers in each of the two branches.
        num_head: Attention heads in a block.
        key_dim: The width of one attention head's queries and keys.
        val_dim: The width of one attention head's values.
        inner_dim: The hidden width of a block's feed-forward network.
        dropout_rate: The dropout rate in the attention blocks, and in the encoding of the boxes.
        union_dim: The width of a pair's union feature.
        contrast_dim: The width of the projections that the contrastive losses compare.
        predicate_temperature: The temperature of the contrastive loss that gathers the pairs of one predicate.
        triplet_temperature: The temperature of the contrastive loss that gathers the pairs of one triplet.
        predicate_loss_weight: A factor on the predicate loss.
        object_loss_weight: A factor on the object loss.

    Details:
        - This head is DRM's first stage. `STAGES.NAME drm` adds the second stage.
        - We leave out the layers of the authors' code that reach no output.
        - The contrastive losses see only the pairs of one process, as in the authors' code. They therefore depend on
          the number of GPUs.
        - The published recipe, in configs/paper/drm_first_stage, trains on two augmented views of each image.
        - It adds no FREQ under `sum` fusion.
        - Its outputs, losses and gradients match the authors' code to 1e-4, on synthetic weights, at a narrow width, in
          PredCls and SGCls. Checkpoints of that code do not load.
    """

    max_pairs = 65_536  # they attend to each other
    uses_frequency = False
    output_layers = ("predicate_branch.classifier.", "triplet_branch.classifier.")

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
        union_dim: Count = 1024,
        contrast_dim: Count = 256,
        predicate_temperature: Positive = 0.2,
        triplet_temperature: Positive = 0.1,
        predicate_loss_weight: NonNegative = 36.0,
        object_loss_weight: NonNegative = 5.0,
    ):
        super().__init__()
        width = spec.hidden_dim
        shape = BlockShape(width, num_head, key_dim, val_dim, inner_dim, dropout_rate)
        self.num_classes = spec.num_classes
        self.predicate_temperature = predicate_temperature
        self.triplet_temperature = triplet_temperature
        self.predicate_loss_weight = predicate_loss_weight
        self.object_loss_weight = object_loss_weight
        self.union_dim = union_dim
        self.part_widths = (union_dim, width, union_dim, width)
        self.unused_weights = ("objects.classifier.",) if spec.labels_given else ()

        self.objects = HybridObjects(spec, shape, obj_layer)
        self.pair_input = nn.Linear(union_dim, width)
        self.object_input = nn.Linear(spec.feature_dim + width, width)
        last = rel_layer - 1
        self.layers = nn.ModuleList(PairObjectLayer(shape, updates_objects=n < last) for n in range(rel_layer))
        self.visual_roles = nn.Linear(spec.feature_dim + width, 2 * width)
        self.textual_roles = nn.Linear(spec.embed_dim, 2 * width)
        self.triplet_encoder = HybridEncoder(2 * width + union_dim, 2 * width, shape, rel_layer)
        self.predicate_branch = Branch(width, union_dim, contrast_dim, spec.num_predicates)
        self.triplet_branch = Branch(width, union_dim, contrast_dim, spec.num_predicates)

    def forward(self, scene: Scene) -> HeadOutput:
        pairs, unions = scene.pairs, scene.union_features
        objects = self.objects(scene)
        described = torch.cat([scene.object_features, objects.encoded], 1)
        of_predicates = self._predicate_context(described, scene)  # [P, hidden]
        visual = torch.cat([joined_roles(self.visual_roles(described), pairs), unions], 1)
        textual = joined_roles(self.textual_roles(objects.label_embeddings), pairs)
        of_triplets = self.triplet_encoder(visual, textual, pairs.segments)  # [P, hidden]

        gated_predicates = self.predicate_branch.gate(of_predicates) * unions
        gated_triplets = self.triplet_branch.gate(of_triplets) * unions
        features = torch.cat([gated_predicates, of_predicates, gated_triplets, of_triplets], 1)

        losses = {}
        if self.training and self.pair_input.weight.requires_grad:  # the second stage trains the classifiers alone
            predicates, triplets = self._kinds(scene)
            losses["predicate_contrast"] = self.predicate_branch.contrastive_loss(
                gated_predicates, of_predicates, predicates, self.predicate_temperature
            )
            losses["triplet_contrast"] = self.triplet_branch.contrastive_loss(
                gated_triplets, of_triplets, triplets, self.triplet_temperature
            )
        logits = self.classify(features)
        return HeadOutput(logits, features, objects.logits, objects.labels, objects.label_embeddings, losses)

    def classify(self, features: Tensor) -> Tensor:
        """[P, R] logits from pair features, real or synthetic."""
        of_predicates, of_triplets = features.chunk(2, dim=1)
        return self.predicate_branch.classifier(of_predicates) + self.triplet_branch.classifier(of_triplets)

    def _predicate_context(self, described: Tensor, scene: Scene) -> Tensor:
        pairs = scene.pairs
        ends = pairs.segments.pad(pairs.within_images(scene.objects), -1)  # [B, padded pairs, 2]
        slots = torch.arange(scene.objects.segments.width, device=ends.device)
        touches = (ends[..., None] == slots).any(2)
        edges, nodes = self.pair_input(scene.union_features), self.object_input(described)
        for layer in self.layers:
            edges, nodes = layer(edges, nodes, scene, touches)
        return edges

    def _kinds(self, scene: Scene) -> tuple[Tensor, Tensor]:
        """[P] each pair's true predicate, and [P] a number for its true triplet. Both are above 0 if it is related."""
        pairs, labels = scene.pairs, scene.objects.targets
        assert pairs.targets is not None and labels is not None
        class_pairs = pairs.of_subject(labels) * self.num_classes + pairs.of_object(labels)
        triplets = pairs.targets * self.num_classes**2 + class_pairs
        return pairs.targets, torch.where(pairs.targets > 0, triplets, 0)
