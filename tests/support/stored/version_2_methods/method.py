"""A head and a loss of a user's."""

from torch import nn
from torch.nn import functional as F

from maskrcnn_benchmark.extend import HEADS, LOSSES, HeadOutput, RelationHead, RelationLoss


@HEADS.register("UnionOnly")
class UnionOnly(RelationHead):
    embeds_labels = refines_labels = reads_objects = False

    def __init__(self, spec):
        super().__init__()
        self.classifier = nn.Linear(spec.feature_dim, spec.num_predicates)

    def forward(self, scene):
        features = scene.union_features
        return HeadOutput(self.classifier(features), features, scene.objects.logits, scene.objects.labels)


@LOSSES.register("scaled")
class Scaled(RelationLoss):
    def __init__(self, stats, *, factor: float = 1.0):
        super().__init__()
        self.factor = factor

    def forward(self, output, targets):
        return F.cross_entropy(self.factor * output.predicate_logits, targets.predicates)
