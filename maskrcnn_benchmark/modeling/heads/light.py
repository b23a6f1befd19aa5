"""Our own head, made for speed and for export: an MLP on the two class names and the layout of their boxes."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from maskrcnn_benchmark.common.distributed import global_ratio
from maskrcnn_benchmark.common.registry import Count
from maskrcnn_benchmark.modeling.heads.base import HEADS, HeadSpec, RelationHead
from maskrcnn_benchmark.modeling.heads.shared.geometric_predicates import GeometryCheck
from maskrcnn_benchmark.modeling.layers import geometry
from maskrcnn_benchmark.modeling.layers.labels import single_label_logits
from maskrcnn_benchmark.modeling.layers.linear import PairLinear
from maskrcnn_benchmark.modeling.layers.normalisation import NormalisedLinear
from maskrcnn_benchmark.modeling.relation.scene import Scene
from maskrcnn_benchmark.structures.annotations import Task
from maskrcnn_benchmark.structures.objects import Objects
from maskrcnn_benchmark.structures.outputs import HeadOutput

_CONFIDENCE_DIM = 32
_EPSILON = 1e-6


@HEADS.register("LightPredictor", title="Light", subtree="LIGHT")
class Light(RelationHead):
    """Scores a predicate by the product of the pair's feature with a map of the predicate's name vector.

    If the perception has features, each object's is added to its name. In SGDet it also learns to correct the
    detector's confidence, from the class and the box.

    Args:
        hidden_dim: The width of the object and pair features.
        check_geometry: In a test, let the boxes decide where a predicate such as "left of" or "bigger than" can hold.

    Details:
        - With a text encoder, it can be given names that it was never trained on (docs/pretrained.md).
          That rules out FREQ and so SCR, SGCls, Faster R-CNN, DLFE and the staged methods, which are all tied to the
          trained names. Every triplet with a new name counts as zero-shot, and the scorers take a new predicate to
          be of average frequency.
        - With `CHECK_GEOMETRY`, a geometric predicate scores 0 unless the boxes agree with it. The check needs no
          training. It also knows forms such as "is to the left of", "LEFT_OF" and "sitting under".
        - The boxes' centres decide "left of", "right of", "above", "over", "higher than", "below", "under",
          "beneath", "underneath" and "lower than", as the viewer sees them.
        - The boxes' sizes in the picture decide "bigger", "larger", "smaller", "wider", "narrower", "taller" and
          "shorter than". A dog nearby can thus be bigger than a distant bus.
        - "Inside", "within", "surrounded by", "around", "surrounding" and "contains" need at least half of the
          smaller box to lie in the larger. Other predicates, such as "on", "in" and "has", are not checked.
        - A geometric predicate that holds may still score low, since its score says how likely a person is to mention
          it. If its name is new to the model, it gets at least 0.3% of the score of "no relation".
        - It pools no union box, and it can be exported to ONNX (docs/exporting.md).
        - In SGCls and SGDet it reports the detector's object labels.
        - It adds no FREQ under `sum` fusion.
    """

    inference_options = ("check_geometry",)
    scores_each_pair_alone = True
    uses_frequency = False
    keeps_detected_labels = True
    exports_to_onnx = True
    name_tables = ("class_vectors.weight", "predicate_vectors.weight")
    output_layers = ("mix.", "of_predicate.", "background.")
    reads_unions = False
    refines_labels = False

    def __init__(self, spec: HeadSpec, *, hidden_dim: Count = 192, check_geometry: bool = False):
        super().__init__()
        self.task = spec.task
        self.reads_objects = spec.has_visual_features
        # A text encoder's vectors stay as they are, so that those of new names fit in.
        self.class_vectors = spec.label_embedding().requires_grad_(not spec.has_text_encoder)
        self.predicate_vectors = spec.predicate_embedding().requires_grad_(not spec.has_text_encoder)
        self.geometry_check = GeometryCheck(spec.stats) if check_geometry else None
        self.dropout = nn.Dropout(spec.dropout)

        self.of_name = nn.Linear(spec.embed_dim, hidden_dim)
        self.of_box = NormalisedLinear(geometry.BOX_CODE_DIM, hidden_dim)
        self.of_features = None
        if self.reads_objects:
            self.of_features = nn.Linear(spec.feature_dim, hidden_dim, bias=False)
            nn.init.zeros_(self.of_features.weight)  # so that a model trained without features can be given some
        self.of_ends = PairLinear(hidden_dim, hidden_dim)
        self.factors = nn.Linear(hidden_dim, 2 * hidden_dim)
        self.of_layout = NormalisedLinear(geometry.LAYOUT_CODE_DIM, hidden_dim)
        self.mix = nn.Linear(hidden_dim, hidden_dim)
        self.of_predicate = nn.Linear(spec.embed_dim, hidden_dim + 1, bias=False)  # its weights, and its bias
        self.background = nn.Linear(hidden_dim, 1)

        correction = nn.Linear(_CONFIDENCE_DIM, 1)
        nn.init.zeros_(correction.weight)  # until it is trained, the detector's confidence stands
        nn.init.zeros_(correction.bias)
        inputs = spec.embed_dim + geometry.BOX_CODE_DIM + 1
        self.confidence = nn.Sequential(nn.Linear(inputs, _CONFIDENCE_DIM), nn.ReLU(), correction)
        self.confidence.requires_grad_(spec.task is Task.SGDET)

    def forward(self, scene: Scene) -> HeadOutput:
        objects, pairs = scene.objects, scene.pairs
        names = self._name_vectors(objects)  # [N, E]
        noisy_names = self.dropout(names)
        box_codes = geometry.box_code(objects)
        nodes = self.of_name(noisy_names) + self.of_box(box_codes)  # [N, hidden]
        if self.of_features is not None:
            nodes = nodes + self.of_features(scene.object_features)
        nodes = F.relu(nodes)

        # The product lets the two classes interact before the one layer that runs for each pair.
        as_subject, as_object = self.factors(nodes).chunk(2, dim=1)
        hidden = self.of_ends.of_pairs(nodes, nodes, pairs) + pairs.of_subject(as_subject) * pairs.of_object(as_object)
        hidden = F.relu(hidden + self.of_layout(geometry.layout_code(objects, pairs)))
        features = F.relu(self.mix(self.dropout(hidden)))  # [P, hidden]

        classifier = self.of_predicate(self.predicate_vectors.weight[1:])  # [R - 1, hidden + 1]
        foreground = F.linear(features, classifier[:, :-1], classifier[:, -1])
        logits = torch.cat([self.background(features), foreground], 1)
        if self.geometry_check is not None and self.uses_test_options and not self.training:
            logits = self.geometry_check(logits, objects, pairs)

        object_logits, losses = objects.logits, {}
        if objects.are_detections:
            confidence_logits = self._confidence_logits(objects, noisy_names, box_codes)
            object_logits = single_label_logits(objects.labels, confidence_logits.sigmoid(), objects.logits.shape[1])
            if self.training:
                losses = {"confidence": _confidence_loss(confidence_logits, objects)}
        return HeadOutput(logits, features, object_logits, objects.labels, label_embeddings=names, losses=losses)

    def _name_vectors(self, objects: Objects) -> Tensor:
        """[N, E] the vector of each label, or in SGCls the mean vector under the classifier's probabilities."""
        if self.task is Task.SGCLS and not objects.are_detections:
            return objects.logits[:, 1:].softmax(1) @ self.class_vectors.weight[1:]
        return self.class_vectors(objects.labels)

    def _confidence_logits(self, objects: Objects, names: Tensor, box_codes: Tensor) -> Tensor:
        """[N] the log-odds that each detection is right."""
        scores = objects.scores.clamp(_EPSILON, 1 - _EPSILON)
        log_odds = (scores / (1 - scores)).log()
        correction = self.confidence(torch.cat([names, box_codes, log_odds[:, None]], 1))
        return log_odds + correction[:, 0].float()


def _confidence_loss(logits: Tensor, objects: Objects) -> Tensor:
    """Binary cross-entropy on whether each detection is right. True boxes, which have a score of 1, do not count."""
    assert objects.targets is not None
    is_right = (objects.labels == objects.targets).float()
    is_detected = objects.scores < 1 - _EPSILON
    errors = F.binary_cross_entropy_with_logits(logits, is_right, reduction="none")
    return global_ratio((errors * is_detected).sum(), is_detected.sum())
