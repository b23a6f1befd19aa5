"""PE-Net (Zheng et al., Prototype-Based Embedding Network for Scene Graph Generation, CVPR 2023).

A pair is classified by its cosine to one prototype per predicate, and the prototypes start from word vectors.
"""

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

_PROTOTYPE_MARGIN, _PAIR_MARGIN, _RIVALS = 7.0, 1.0, 10


def _mlp(width_in: int, inner: int, width_out: int, dropout: float = 0) -> nn.Module:
    return nn.Sequential(nn.Linear(width_in, inner), nn.ReLU(), nn.Dropout(dropout), nn.Linear(inner, width_out))


class Blend(nn.Module):
    """Adds or subtracts the part of a visual feature that a gate lets through, and refines the sum."""

    def __init__(self, width: int, dropout: float, sign: int):
        super().__init__()
        self.sign, self.gate = sign, nn.Linear(2 * width, width)
        self.refine = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Dropout(dropout))
        self.norm = nn.LayerNorm(width)

    def forward(self, semantic: Tensor, visual: Tensor) -> Tensor:
        blended = semantic + self.sign * self.gate(torch.cat([semantic, visual], 1)).sigmoid() * visual
        return self.norm(blended + self.refine(blended))


def _squared_distances(rows: Tensor, prototypes: Tensor) -> Tensor:
    return rows.square().sum(1, keepdim=True) - 2 * rows @ prototypes.T + prototypes.square().sum(1)


def prototype_losses(prototypes: Tensor) -> dict[str, Tensor]:
    """Keep the [R, D] prototypes apart, in angle and in distance."""
    count, directions = len(prototypes), F.normalize(prototypes, dim=1)
    itself = torch.eye(count, dtype=torch.bool, device=prototypes.device)
    nearest = _squared_distances(prototypes, prototypes.detach()).masked_fill(itself, torch.inf).amin(1)
    return {
        "prototype_angles": (directions @ directions.detach().T).norm(dim=1).sum() / count**2,
        "prototype_distances": (_PROTOTYPE_MARGIN - nearest).relu().mean(),
    }


def margin_losses(features: Tensor, prototypes: Tensor, predicates: Tensor) -> Tensor:
    """[P] each pair should be nearer to its own prototype than to the nearest others, on average."""
    distances, own = _squared_distances(features, prototypes), predicates[:, None]
    rivals = distances.scatter(1, own, torch.inf).topk(min(_RIVALS, len(prototypes) - 1), largest=False).values
    return (_PAIR_MARGIN + distances.gather(1, own)[:, 0] - rivals.mean(1)).relu()


@HEADS.register("PrototypeEmbeddingNetwork", title="PE-Net", subtree="PENET")
class PrototypeEmbedding(RelationHead):
    uses_frequency = False
    default_embed_dim = 300
    output_layers = ("project.", "prototype.")

    def __init__(self, spec: HeadSpec, *, hidden_dim: Count = 2048, dropout_rate: Share = 0.2):
        super().__init__()
        self.spec, width = spec, hidden_dim
        if spec.word_vectors is not None and spec.embed_dim != self.default_embed_dim:
            logger.warning(
                f"EMBED_DIM is {spec.embed_dim}, but the published PE-Net reads GloVe at width {self.default_embed_dim}"
            )
        self.object_classifier = None
        if not spec.labels_given:
            inputs = ObjectInput(spec)
            layers = nn.Linear(inputs.width, spec.hidden_dim), nn.Linear(spec.hidden_dim, spec.num_classes)
            self.object_classifier = nn.Sequential(inputs, *layers)
        self.label_embedding, self.predicate_embedding = spec.label_embedding(), spec.predicate_embedding()
        self.subject, self.object, self.prototype = (_mlp(spec.embed_dim, max(1, width // 2), width) for _ in range(3))
        self.roles, self.union = nn.Linear(spec.feature_dim, 2 * width), _mlp(spec.feature_dim, width, width)
        self.to_semantic = _mlp(width, 2 * width, width, dropout_rate)
        self.blend_subject, self.blend_object = (Blend(width, dropout_rate, 1) for _ in range(2))
        self.blend_pair = Blend(width, dropout_rate, -1)
        self.project = nn.Sequential(nn.ReLU(), nn.Dropout(dropout_rate), _mlp(width, width, 2 * width))
        self.log_scale = nn.Parameter(torch.tensor(math.log(1 / 0.07)))
        self.unused_weights = ("object_classifier.",) if spec.labels_given else ()

    def forward(self, scene: Scene) -> HeadOutput:
        objects, pairs = scene.objects, scene.pairs
        object_logits, labels = objects.logits, objects.labels
        if self.object_classifier is not None:
            object_logits = self.object_classifier(scene).float()
            labels = self.spec.commit_labels(object_logits, objects)
        words = self.label_embedding(labels)
        as_subject, as_object = self.roles(scene.object_features).chunk(2, dim=1)
        subjects = pairs.of_subject(self.blend_subject(self.subject(words), self.to_semantic(as_subject)))
        objects_ = pairs.of_object(self.blend_object(self.object(words), self.to_semantic(as_object)))
        joint = (subjects + objects_).relu() - (subjects - objects_).square()
        features = self.project(self.blend_pair(joint, self.to_semantic(self.union(scene.union_features)))).float()
        prototypes = self.project(self.prototype(self.predicate_embedding.weight)).float()

        losses = {}
        with torch.autocast(features.device.type, enabled=False):  # squared distances overflow half precision
            logits = self.log_scale.exp() * F.normalize(features, dim=1) @ F.normalize(prototypes, dim=1).T
            if pairs.targets is not None and (rows := pairs.supervised) is not None:
                margins = margin_losses(features.index_select(0, rows), prototypes, pairs.targets[rows])
                losses = prototype_losses(prototypes) | {"pair_distances": global_mean(margins)}
        return HeadOutput(logits, features, object_logits, labels, words, losses)
