"""PE-Net (Zheng et al., Prototype-Based Embedding Network for Scene Graph Generation, CVPR 2023)."""

import logging
import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskrcnn_benchmark.common.distributed import global_mean
from maskrcnn_benchmark.common.registry import Count, Share
from maskrcnn_benchmark.modeling.heads.base import HEADS, HeadSpec, RelationHead
from maskrcnn_benchmark.modeling.heads.shared.context import ObjectInput
from maskrcnn_benchmark.modeling.relation.scene import Scene
from maskrcnn_benchmark.structures.outputs import HeadOutput

logger = logging.getLogger(__name__)

_PROTOTYPE_MARGIN = 7.0  # the squared distance that prototypes should keep from each other
_PAIR_MARGIN = 1.0  # how much nearer a pair should be to its predicate's prototype than to the rivals
_RIVALS = 10  # how many of the nearest other prototypes a pair is compared with


def _mlp(width_in: int, inner: int, width_out: int, dropout: float = 0) -> nn.Module:
    return nn.Sequential(nn.Linear(width_in, inner), nn.ReLU(), nn.Dropout(dropout), nn.Linear(inner, width_out))


class Blend(nn.Module):
    """Adds or subtracts the part of a visual feature that a gate lets through, and refines the sum."""

    def __init__(self, width: int, dropout: float, sign: int):
        super().__init__()
        self.sign = sign
        self.gate = nn.Linear(2 * width, width)
        self.refine = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Dropout(dropout))
        self.norm = nn.LayerNorm(width)

    def forward(self, semantic: Tensor, visual: Tensor) -> Tensor:
        gate = self.gate(torch.cat([semantic, visual], 1)).sigmoid()
        blended = semantic + self.sign * gate * visual
        return self.norm(blended + self.refine(blended))


def _squared_distances(rows: Tensor, prototypes: Tensor) -> Tensor:
    """[K, R] from each of K rows to each prototype."""
    return rows.square().sum(1, keepdim=True) - 2 * rows @ prototypes.T + prototypes.square().sum(1)


def prototype_losses(prototypes: Tensor) -> dict[str, Tensor]:
    """Two losses that keep the [R, D] prototypes apart, in angle and in distance."""
    count = len(prototypes)
    directions = F.normalize(prototypes, dim=1)
    diagonal = torch.eye(count, dtype=torch.bool, device=prototypes.device)
    nearest = _squared_distances(prototypes, prototypes.detach()).masked_fill(diagonal, torch.inf).amin(1)
    cosines = directions @ directions.detach().T
    return {
        "prototype_angles": cosines.norm(dim=1).sum() / count**2,
        "prototype_distances": (_PROTOTYPE_MARGIN - nearest).relu().mean(),
    }


def margin_losses(features: Tensor, prototypes: Tensor, predicates: Tensor) -> Tensor:
    """[P] hinge losses: a pair should be nearer to its predicate's prototype than to the nearest others, on average."""
    distances = _squared_distances(features, prototypes)  # [P, R]
    true_column = predicates[:, None]
    num_rivals = min(_RIVALS, len(prototypes) - 1)
    to_rivals = distances.scatter(1, true_column, torch.inf).topk(num_rivals, largest=False).values
    to_true = distances.gather(1, true_column)[:, 0]
    return (_PAIR_MARGIN + to_true - to_rivals.mean(1)).relu()


@HEADS.register("PrototypeEmbeddingNetwork", title="PE-Net", subtree="PENET")
class PrototypeEmbedding(RelationHead):
    """Embeds pairs and predicates in one space, and classifies a pair by its cosine to each predicate's prototype.

    Args:
        hidden_dim: The width of the space in which names and appearance are blended. The prototypes are twice as wide.
        dropout_rate: The dropout rate where appearance enters that space, in the blends, and before the last
            projection.

    Details:
        - The prototypes start from GloVe if `GLOVE_DIR` is set. `EMBED_DIM` is 300 by default, as published.
        - It adds no FREQ under `sum` fusion.
        - The published PredCls and SGCls figures use relation NMS (docs/models.md#relation-nms). In that step, the
          authors' code multiplies by the subject's score twice. Here it is the subject's score times the object's,
          which is the same in PredCls.
        - Its outputs, losses and gradients match the authors' code to 2e-5, on synthetic weights, at a narrow width, in
          PredCls and SGCls. Checkpoints of that code do not load.
    """

    scores_each_pair_alone = True
    uses_frequency = False
    default_embed_dim = 300
    output_layers = ("project.", "prototype.")

    def __init__(self, spec: HeadSpec, *, hidden_dim: Count = 2048, dropout_rate: Share = 0.2):
        super().__init__()
        width = hidden_dim
        self.spec = spec
        if spec.word_vectors is not None and spec.embed_dim != self.default_embed_dim:
            logger.warning(
                f"EMBED_DIM is {spec.embed_dim}, but the published PE-Net reads GloVe at width {self.default_embed_dim}"
            )
        self.object_classifier = None
        if not spec.labels_given:
            inputs = ObjectInput(spec)
            self.object_classifier = nn.Sequential(
                inputs, nn.Linear(inputs.width, spec.hidden_dim), nn.Linear(spec.hidden_dim, spec.num_classes)
            )

        # From word vectors to the semantic space.
        self.label_embedding = spec.label_embedding()
        self.predicate_embedding = spec.predicate_embedding()
        half_width = max(1, width // 2)
        self.subject = _mlp(spec.embed_dim, half_width, width)
        self.object = _mlp(spec.embed_dim, half_width, width)
        self.prototype = _mlp(spec.embed_dim, half_width, width)

        # From visual features to the same space.
        self.roles = nn.Linear(spec.feature_dim, 2 * width)
        self.union = _mlp(spec.feature_dim, width, width)
        self.to_semantic = _mlp(width, 2 * width, width, dropout_rate)

        self.blend_subject = Blend(width, dropout_rate, sign=1)
        self.blend_object = Blend(width, dropout_rate, sign=1)
        self.blend_pair = Blend(width, dropout_rate, sign=-1)
        self.project = nn.Sequential(nn.ReLU(), nn.Dropout(dropout_rate), _mlp(width, width, 2 * width))
        self.log_scale = nn.Parameter(torch.tensor(math.log(1 / 0.07)))  # of the cosines
        self.unused_weights = ("object_classifier.",) if spec.labels_given else ()

    def forward(self, scene: Scene) -> HeadOutput:
        objects, pairs = scene.objects, scene.pairs
        object_logits, labels = self.spec.classify_objects(objects, self.object_classifier, scene)

        embeddings = self.label_embedding(labels)
        features = self._pair_features(embeddings, scene)
        prototypes = self.project(self.prototype(self.predicate_embedding.weight)).float()  # [R, 2 * hidden]

        losses = {}
        with torch.autocast(features.device.type, enabled=False):  # squared distances overflow half precision
            logits = self.log_scale.exp() * F.normalize(features, dim=1) @ F.normalize(prototypes, dim=1).T
            rows = pairs.supervised
            if pairs.targets is not None and rows is not None:
                margins = margin_losses(features.index_select(0, rows), prototypes, pairs.targets[rows])
                losses = prototype_losses(prototypes)
                losses["pair_distances"] = global_mean(margins)
        return HeadOutput(logits, features, object_logits, labels, embeddings, losses)

    def _pair_features(self, embeddings: Tensor, scene: Scene) -> Tensor:
        """[P, 2 * hidden] the pairs in the space of the prototypes, given the objects' [N, E] label embeddings."""
        pairs = scene.pairs
        # In each role, an object is its label's vector plus a gated part of its appearance.
        as_subject, as_object = self.roles(scene.object_features).chunk(2, dim=1)
        subjects = pairs.of_subject(self.blend_subject(self.subject(embeddings), self.to_semantic(as_subject)))
        objects = pairs.of_object(self.blend_object(self.object(embeddings), self.to_semantic(as_object)))
        # A pair is the fusion of the two, minus a gated part of its union's appearance.
        fused = (subjects + objects).relu() - (subjects - objects).square()
        unions = self.to_semantic(self.union(scene.union_features))
        return self.project(self.blend_pair(fused, unions)).float()
