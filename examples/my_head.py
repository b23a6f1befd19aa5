# Put this file in the folder where you ran `sgg demo`, with my_method.yaml and my_loss.py, and run:
#   sgg train --config-file my_method.yaml
"""One hidden layer on the features of a pair's two objects and of their union box."""

import torch
from torch import nn

from maskrcnn_benchmark.extend import HEADS, Count, HeadOutput, HeadSpec, RelationHead, Scene


@HEADS.register("PairMLP")
class PairMLP(RelationHead):
    embeds_labels = False  # it returns no label embeddings, so the fusion keeps its own
    refines_labels = False  # it reports the detector's object labels

    def __init__(self, spec: HeadSpec, *, width: Count = 256):
        super().__init__()
        self.hidden = nn.Linear(3 * spec.feature_dim, width)
        self.classifier = nn.Linear(width, spec.num_predicates)

    def forward(self, scene: Scene) -> HeadOutput:
        subjects = scene.pairs.of_subject(scene.object_features)  # [N, D] to [P, D]
        objects = scene.pairs.of_object(scene.object_features)
        joined = torch.cat([subjects, objects, scene.union_features], dim=1)
        features = self.hidden(joined).relu()
        return HeadOutput(
            logits=self.classifier(features),
            pair_features=features,
            object_logits=scene.objects.logits,
            labels=scene.objects.labels,
        )
