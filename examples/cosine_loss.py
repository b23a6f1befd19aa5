# Put this file in the folder where you ran `sgg demo`, and run:
#   sgg train --config-file configs/demo/boxes.yaml PLUGINS cosine_loss.py LOSS.NAME cosine \
#     OUTPUT_DIR checkpoints/cosine
"""A cosine classifier, trained to give the same answer on noisy features.

For mixup, let the edit mix the rows of the features, and mix the targets alike. You can also mix
`output.pair_features`, and pass `dataclasses.replace(output, pair_features=mixed)` to `model.classifier`.
The package's debias/losses/gcl.py is a whole method with a classifier of its own.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskrcnn_benchmark.extend import (
    LOSSES,
    Classifier,
    ClassifierSpec,
    DatasetStats,
    ModelInTraining,
    NonNegative,
    PairTargets,
    RelationLoss,
    RelationOutput,
)


class Cosine(Classifier):
    """Replaces the head's last layer, in tests and exports too."""

    def __init__(self, spec: ClassifierSpec):
        super().__init__(spec)
        self.directions = nn.Parameter(torch.randn(spec.stats.vocabulary.num_predicates, spec.pair_dim))

    def forward(self, output: RelationOutput) -> Tensor:
        scaled = self.spec.options["scale"] * F.normalize(output.pair_features)  # [P, pair_dim]
        return scaled @ F.normalize(self.directions).T  # [P, R]


@LOSSES.register("cosine")
class CosineLoss(RelationLoss):
    """Cross-entropy on the features as they are, and again with noise.

    Args:
        scale: The factor that turns a cosine into a logit.
        noise: The standard deviation of the noise.
    """

    classifier_class = Cosine

    def __init__(
        self, stats: DatasetStats, model: ModelInTraining, *, scale: NonNegative = 16.0, noise: NonNegative = 0.1
    ):
        super().__init__()
        self.model = model
        self.noise = noise

    def add_noise(self, features: Tensor) -> Tensor:
        return features + self.noise * torch.randn_like(features)

    def forward(self, output: RelationOutput, targets: PairTargets) -> dict[str, Tensor]:
        noisy = self.model(output, edit_objects=self.add_noise, edit_unions=self.add_noise)
        return {
            "clean": F.cross_entropy(output.predicate_logits, targets.predicates),  # the cosine classifier's logits
            "noisy": F.cross_entropy(noisy.predicate_logits, targets.predicates),
        }
