"""What a config alone says about a run or a test. Its files are known by their names, and not yet by content."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.in_use import keys_in_use, settings_in_use, validation_metric
from maskrcnn_benchmark.config.keys import Role
from maskrcnn_benchmark.config.schema import (
    BODY_WEIGHTS,
    DETECTIONS,
    DETECTOR_WEIGHTS,
    FIRST_MODEL,
    HUB_DETECTOR,
    TEXT_ENCODER,
    WEIGHT,
    ZERO_SHOT,
    Flat,
)
from maskrcnn_benchmark.runs.record import (
    ACROSS,
    BEST,
    NOVEL,
    TEST_SET,
    TRAINING_SET,
    UNLESS_SET,
    UNSET,
    VALIDATION_SET,
    WEIGHTS,
    Content,
    Record,
    ResultRecord,
    shown,
)

_IMAGENET = Content("ImageNet", {"weights": "ImageNet"})
_FILES_OF_A_RUN = (
    *(TRAINING_SET, VALIDATION_SET, NOVEL, DETECTIONS, "GLOVE_DIR", TEXT_ENCODER, HUB_DETECTOR),
    *(WEIGHT, DETECTOR_WEIGHTS, BODY_WEIGHTS, FIRST_MODEL),
)


def named_training_record(values: Flat) -> Record:
    values = schema.defaults() | values
    if not values["SOLVER.TO_VAL"]:
        values[VALIDATION_SET] = ()
    if values[WEIGHT] and not values[WEIGHT].startswith("catalog://"):  # a checkpoint there goes first
        values[DETECTOR_WEIGHTS] = ""
    return _named_record(values, Role.OF_WEIGHTS | Role.OF_TRAINING, _FILES_OF_A_RUN)


def named_test_record(values: Flat, data: Mapping[str, Content]) -> Record:
    """`data` has the weights and the splits."""
    record = _named_record(
        schema.defaults() | values, Role.OF_WEIGHTS | Role.TEST, (NOVEL, DETECTIONS, ZERO_SHOT, HUB_DETECTOR)
    )
    if data.keys().isdisjoint([TEST_SET, VALIDATION_SET]):  # nothing is scored
        record = record.without([NOVEL, ACROSS])
    return replace(record, inputs={**data, **record.inputs})


def for_validation(test: Record, values: Flat) -> Record:
    """What a validation metric depends on, besides the weights."""
    metric = validation_metric(values)
    of_validation = {"SOLVER.VAL_METRIC": metric, "SOLVER.VAL_AS_TEST": values.get("SOLVER.VAL_AS_TEST", False)}
    record = replace(test, settings={**test.settings, **of_validation}, plugins=()).without([ACROSS])
    return record if "zR" in metric else record.without([ZERO_SHOT])


def result_record(training: Record | None, test: Record) -> ResultRecord:
    """The record of a result. Validation is left out of it where that had no bearing on the weights."""
    if training and not depends_on_validation(training) and test.inputs[WEIGHTS].name != BEST:
        training = training.without(schema.keys_with(Role.VALIDATION))
    return ResultRecord(training, test)


def depends_on_validation(training: Record) -> bool:
    """Whether validation steered the run's learning rate."""
    return training.settings["SOLVER.SCHEDULE.TYPE"] == "WarmupReduceLROnPlateau"


def named(name: str | tuple[str, ...]) -> Content:
    """A file or a data set that is known by its name alone."""
    if not name:
        return UNSET
    return _IMAGENET if shown(name).startswith("catalog://") else Content(shown(name))


def _named_record(values: Flat, roles: Role, file_keys: tuple[str, ...]) -> Record:
    in_use = keys_in_use(values, roles)
    inputs = {key: named(values[key]) for key in file_keys if key in in_use}
    plugins = tuple(Content(Path(plugin).name) for plugin in values["PLUGINS"])
    record = Record(settings_in_use(values, roles), inputs, plugins)
    return record.without([key for key in UNLESS_SET if not values[key]])
