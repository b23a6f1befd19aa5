# Put this file in the folder where you ran `sgg demo`, with my_model.yaml, and run:
#   sgg train --config-file my_model.yaml --task sgcls CROPS.WIDTH 128
"""A model without a detector: one small network reads a crop of each box, and learns objects and predicates.

A model that finds its own boxes lists "sgdet" in its `tasks`, and returns the boxes in its predictions. In a test, a
sample has only what the task gives: no relations, no labels in SGCls, and no boxes in SGDet.

The config keys of the data, the sampler and the solver apply to every model. Those of heads, losses and scorers apply
only to a model that names them in its `borrowed_keys`, as EGTR does.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import roi_align

from maskrcnn_benchmark.extend import MODELS, Batch, Count, Model, ModelSpec, Prediction, Task, global_mean


@MODELS.register("crops", title="Crops")
class Crops(Model):
    tasks = ("predcls", "sgcls")

    def __init__(self, spec: ModelSpec, *, width: Count = 128):
        super().__init__(spec)
        self.look = nn.Sequential(nn.Flatten(), nn.Linear(3 * 8 * 8, width), nn.ReLU())
        self.name = nn.Linear(width, spec.vocabulary.num_objects)
        self.relate = nn.Sequential(
            nn.Linear(2 * width + 4, width), nn.ReLU(), nn.Linear(width, spec.vocabulary.num_predicates)
        )

    def forward(self, sample) -> tuple[Tensor, np.ndarray, Tensor]:
        """One image's [N, C] object logits, its [P, 2] pairs, and their [P, R] predicate logits."""
        image = sample.pixels.to(self.device).permute(2, 0, 1)[None] / 128 - 1  # [1, 3, H, W]
        boxes = torch.tensor(sample.boxes, device=self.device)  # [N, 4]
        features = self.look(roi_align(image, [boxes], 8))  # [N, width]
        pairs = np.argwhere(~np.eye(len(boxes), dtype=bool))
        subjects, objects = pairs.T
        offsets = 10 * (boxes[subjects] - boxes[objects]) / max(sample.size)  # [P, 4]
        return self.name(features), pairs, self.relate(torch.cat([features[subjects], features[objects], offsets], 1))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        errors = {"objects": [], "predicates": []}
        for sample in batch.samples:
            object_logits, pairs, predicate_logits = self(sample)
            predicates = np.zeros((len(sample.boxes), len(sample.boxes)), np.int64)  # 0 is "no relation"
            predicates[sample.relations[:, 0], sample.relations[:, 1]] = sample.relations[:, 2]
            targets = torch.tensor(predicates[pairs[:, 0], pairs[:, 1]], device=self.device)  # [P]
            labels = torch.tensor(sample.labels, device=self.device).long()  # [N]
            errors["objects"].append(F.cross_entropy(object_logits, labels, reduction="none"))
            errors["predicates"].append(F.cross_entropy(predicate_logits, targets, reduction="none"))
        return {name: global_mean(torch.cat(values)) for name, values in errors.items()}

    def predict(self, batch: Batch, task: Task) -> list[Prediction]:
        predictions = []
        for sample in batch.samples:
            object_logits, pairs, predicate_logits = self(sample)
            classes = object_logits.float().softmax(1)[:, 1:].cpu().numpy()  # without the background
            labels, scores = classes.argmax(1) + 1, classes.max(1)
            if task == "predcls":
                labels, scores = sample.labels, np.ones_like(scores)
            predicate_scores = predicate_logits.float().softmax(1).cpu().numpy()
            predictions.append(Prediction(sample.boxes, labels, scores, pairs, predicate_scores))
        return predictions
