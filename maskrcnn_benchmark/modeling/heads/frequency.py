"""The FREQ baseline (Zellers et al., Neural Motifs, CVPR 2018): the counted table alone, at the detector's labels."""

from collections.abc import Mapping
from typing import Any

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.registry import Setup
from maskrcnn_benchmark.modeling.heads.base import HEADS, HeadSpec, RelationHead
from maskrcnn_benchmark.modeling.relation.scene import Scene
from maskrcnn_benchmark.structures.outputs import HeadOutput


@HEADS.register("FrequencyPredictor", title="FREQ", subtree="FREQUENCY")
class Frequency(RelationHead):
    """Predicts logits of zero, so that the FREQ table, which the model adds to them, decides alone.

    Details:
        - With cross-entropy it has nothing to train, so `sgg train` only counts the training set and tests.
    """

    scores_each_pair_alone = True
    trains_frequency = False
    embeds_labels = False
    output_layers = ()
    reads_objects = False
    reads_unions = False
    refines_labels = False

    def __init__(self, spec: HeadSpec):
        super().__init__()
        self.num_predicates = spec.num_predicates

    @classmethod
    def check(cls, setup: Setup, options: Mapping[str, Any]) -> None:
        if not setup.has_frequency:
            raise InputError("FrequencyPredictor needs PREDICT_USE_BIAS True, since FREQ is all it has")

    def forward(self, scene: Scene) -> HeadOutput:
        objects = scene.objects
        zeros = objects.boxes.new_zeros(len(scene.pairs), self.num_predicates)
        return HeadOutput(logits=zeros, pair_features=zeros, object_logits=objects.logits, labels=objects.labels)
