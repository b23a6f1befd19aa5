"""What a checkpoint is to predict. The commands and the Predictor all choose the names here, and load the model so.

Details:
    - `--classes` and `--predicates` take names that are separated by spaces or commas, or a file as for `sgg convert`.
      The labels in the output are numbered by those lists.
    - The ready model takes any names. A class's score depends a little on the other names in the list.
    - If a model has fixed names, you can choose among them. Detections of the other classes are dropped, and in SGCls a
      box gets the best of the chosen classes. No predicate's score changes.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from yacs.config import CfgNode

from maskrcnn_benchmark.assembly.loader import load_model, model_vocabulary, stored_statistics, vocabulary_without_data
from maskrcnn_benchmark.checkpoint.content import Checkpoint
from maskrcnn_benchmark.common.devices import Runtime
from maskrcnn_benchmark.common.digests import data_digest
from maskrcnn_benchmark.common.errors import InputError, first_few
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.data.readers.prediction_input import JsonInput
from maskrcnn_benchmark.modeling.models.base import Model
from maskrcnn_benchmark.modeling.narrowing import check_has_names
from maskrcnn_benchmark.runs.record import Content
from maskrcnn_benchmark.structures.annotations import Task
from maskrcnn_benchmark.structures.calibration import Calibration
from maskrcnn_benchmark.structures.vocabulary import Vocabulary, absent_names, checked_names, name_key, plain_name

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class WantedNames:
    """The names that a user asks for. An empty list leaves the choice to the input or to the model."""

    objects: tuple[str, ...] = ()
    predicates: tuple[str, ...] = ()

    @classmethod
    def of(cls, classes: Sequence[str] | None, predicates: Sequence[str] | None) -> "WantedNames":
        return cls(_checked(classes, "classes"), _checked(predicates, "predicates"))

    def or_else(self, names: Vocabulary) -> Vocabulary:
        return Vocabulary(self.objects or names.objects, self.predicates or names.predicates)


def _checked(names: Sequence[str] | None, kind: str) -> tuple[str, ...]:
    if names is None:
        return ()
    if isinstance(names, str):
        raise InputError(f"the {kind} must be a list of names, not one string")
    return checked_names([plain_name(name) if isinstance(name, str) else name for name in names], kind)


def name_contents(names: Vocabulary) -> dict[str, Content]:
    """The two lists, as a record holds them."""
    lists = {"classes": names.objects, "predicates": names.predicates}
    return {kind: Content(first_few(each), {"names": data_digest(each)}) for kind, each in lists.items()}


@dataclass(frozen=True)
class Setup:
    """A checkpoint with its config and its names. It says all about the model that does not need it built."""

    checkpoint: Checkpoint
    cfg: CfgNode
    wanted: WantedNames
    of_weights: Vocabulary  # the names that the model was trained with
    names: Vocabulary  # those that it is to predict, which number the output

    @classmethod
    def of(cls, checkpoint: Checkpoint, cfg: CfgNode, wanted: WantedNames, listed: JsonInput | None = None) -> "Setup":
        """The names are the `wanted` ones, or else those of the `listed` input, or else the model's."""
        objects, predicates = (listed.lists.objects, listed.lists.predicates) if listed else ((), ())
        if listed and checkpoint.run is None and objects and predicates:  # another framework's file has no names
            of_weights = model_vocabulary(checkpoint, listed.lists, schema.has_relations(cfg))
        else:
            of_weights = vocabulary_without_data(checkpoint, cfg)
        if predicates and not schema.has_relations(cfg):
            of_weights = Vocabulary(of_weights.objects, predicates)

        default = checkpoint.default_names or of_weights
        has_others = absent_names(objects, of_weights.objects) or absent_names(predicates, of_weights.predicates)
        if listed and has_others and not schema.takes_new_names(cfg):
            logger.warning(f"{listed.path} has other classes than the model, so the labels are those of classes.json")
        elif listed:
            reads_labels = listed.task_read(schema.task_of(cfg)) is Task.PREDCLS
            if reads_labels and not objects and schema.takes_new_names(cfg):
                objects = (*default.objects, *listed.names_beyond(default.objects))
            default = Vocabulary(objects or default.objects, predicates or default.predicates)
        return cls(checkpoint, cfg, WantedNames(), of_weights, default).with_names(wanted)

    def with_names(self, wanted: WantedNames) -> "Setup":
        """The same with each list that is `wanted` in place of its own."""
        names = wanted.or_else(self.names)
        if not schema.takes_new_names(self.cfg):
            check_has_names(self.of_weights, names)
        wanted = WantedNames(wanted.objects or self.wanted.objects, wanted.predicates or self.wanted.predicates)
        return replace(self, wanted=wanted, names=names)

    def with_labels(self, labels: Sequence[str]) -> "Setup":
        """The same with a class for each of another detector's labels, unless the model or the user fixes the classes.

        A class makes way for another spelling of it, which the model could not tell apart. A number is no name.
        """
        given = {plain_name(label) for label in labels}
        new = [name for name in absent_names(sorted(given), self.names.objects) if not name.isdecimal()]
        if not new or self.wanted.objects or not schema.takes_new_names(self.cfg):
            return self
        respelt = {name_key(name) for name in new}
        kept = [name for name in self.names.objects if name in given or name_key(name) not in respelt]
        return replace(self, names=Vocabulary((*kept, *new), self.names.predicates))

    @property
    def input_names(self) -> Vocabulary:
        """Those by which the model reads given labels."""
        return self.names if schema.takes_new_names(self.cfg) else self.of_weights

    @cached_property
    def calibrations(self) -> dict[Task, Calibration]:
        settings = schema.resolved(self.cfg)
        return {task: self.checkpoint.calibration_for(settings, task) for task in Task}

    def load(self, runtime: Runtime) -> Model:
        """The model as it was trained. Its `for_names` gives the one that predicts `names`."""
        model = load_model(self.cfg, self.checkpoint, stored_statistics(self.checkpoint, self.of_weights), runtime)
        model.eval().check_ready()
        if shortlist := self.cfg.TEST.RELATION.PAIR_SHORTLIST:
            logger.warning(f"Approximate: only a shortlist of {shortlist:,} pairs per image is scored")
        return model

    def without_weights(self) -> "Setup":
        """What is worth keeping once the model is loaded."""
        return replace(self, checkpoint=replace(self.checkpoint, weights={}))

    def check_can_find(self, model: Model) -> None:
        """Refuse a class that the user has asked for by name, and that the detector can never find."""
        if self.wanted.objects and (sentence := model.unfindable_classes(self.wanted.objects)):
            raise InputError(sentence)

    def check_finds_boxes(self, how_to_give_them: str) -> None:
        """Refuse a model that cannot predict on an image alone. One for PredCls or SGCls can, if it has a detector."""
        has_detector = schema.finds_boxes(self.cfg)
        if has_detector and self.checkpoint.detector_is_trained:
            return
        cause = "its detector was never trained on its classes" if has_detector else "has no detector"
        task = schema.task_of(self.cfg)
        raise InputError(
            f"{self.checkpoint.path}: is a {task} model and {cause}, so it needs boxes; {how_to_give_them}"
        )
