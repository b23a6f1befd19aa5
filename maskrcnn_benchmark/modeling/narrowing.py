"""Predicting only some of a model's classes and predicates."""

from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from maskrcnn_benchmark.common.devices import to_device
from maskrcnn_benchmark.common.errors import InputError, first_few, suggestion
from maskrcnn_benchmark.structures.prediction import Prediction
from maskrcnn_benchmark.structures.vocabulary import Vocabulary, absent_names, labels_of


@dataclass(frozen=True)
class Narrowing:
    """From a model's vocabulary to a part of it, in any order."""

    vocabulary: Vocabulary  # the part
    new_labels: np.ndarray  # [C] for each of the model's classes its label in the part, or 0
    columns: np.ndarray  # [the part's R] for each of its predicates the model's label

    @classmethod
    def of(cls, whole: Vocabulary, part: Vocabulary) -> "Narrowing":
        check_has_names(whole, part)
        new_labels = np.append(0, labels_of(whole.objects, part.objects))
        columns = np.append(0, labels_of(part.predicates, whole.predicates))
        return cls(part, new_labels, columns)

    def masked(self, object_logits: Tensor) -> Tensor:
        """[N, C] logits under which a box can only get a class of the part."""
        is_left_out = self.new_labels == 0
        is_left_out[0] = False
        return object_logits.masked_fill(to_device(is_left_out, object_logits.device), -float("inf"))

    def __call__(self, prediction: Prediction) -> Prediction:
        """The prediction in the part's numbers, without the objects of other classes. No score changes."""
        labels = self.new_labels[prediction.labels]
        renumbered = replace(prediction, labels=labels, predicate_scores=prediction.predicate_scores[:, self.columns])
        return renumbered.with_objects(labels > 0)


def check_has_names(of_model: Vocabulary, names: Vocabulary) -> None:
    for kind, wanted, known in (
        ("class", names.objects, of_model.objects),
        ("predicate", names.predicates, of_model.predicates),
    ):
        if new := absent_names(wanted, known):
            raise InputError(
                f"the model has no {kind} {first_few([repr(name) for name in new])}.{suggestion(new[0], known)} "
                "Only LightPredictor with a TEXT_ENCODER, and without FREQ, takes names that it was not trained on"
            )
