"""What a saved config says about its run, for comparing and naming runs. It runs no plug-in and refuses no key."""

from pathlib import Path

import yaml

from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.config.schema import RELATION, Flat
from maskrcnn_benchmark.structures.errors import InputError
from maskrcnn_benchmark.structures.files import open_text

# Where files are and how often they are written changes no result.
_INCIDENTAL = (
    *schema.OF_THE_MACHINE, "OUTPUT_DIR", "PLUGINS", "DETECTED_SGG_DIR", "TEST.CUSTUM_", "DATASETS.ROOT",
    "TEST.IMS_PER_BATCH", "SOLVER.PRE_VAL",
    "SOLVER.CHECKPOINT_PERIOD", "SOLVER.KEEP_CHECKPOINTS", "SOLVER.LOG_PERIOD", f"{RELATION}.STAGES.FIRST_MODEL",
)  # fmt: skip


def read_settings(path: Path) -> Flat:
    with open_text(path) as file:
        try:
            return settings_of(schema.flatten(yaml.safe_load(file)))
        except (yaml.YAMLError, AttributeError, TypeError):
            raise InputError("is not a config that a run saved") from None


def settings_of(values: Flat) -> Flat:
    """The keys that bear on results: none of the machine's, and no option of a part that is not in use."""
    values = schema.defaults() | values
    unused = {
        key
        for seam in schema.SEAMS
        for name in seam.registry
        if name != values[seam.key]
        for key in seam.options(seam.registry[name])
    }
    return {key: value for key, value in values.items() if key not in unused and not key.startswith(_INCIDENTAL)}


def method_name(settings: Flat) -> str:
    """Such as "MOTIFS + SCR": the head, and each other part that is not the default."""
    if not settings["MODEL.RELATION_ON"]:
        return "Faster R-CNN"
    defaults, titles = schema.defaults(), []
    for seam in (schema.HEAD, schema.SAMPLER, schema.STAGES, schema.LOSS, schema.SCORER):
        name = settings[seam.key]
        if name not in list(seam.registry):
            titles.append(name)
        elif seam is schema.HEAD or name != defaults[seam.key]:
            entry = seam.registry[name]
            at_test = getattr(entry.part, "inference_options", ())
            changed = (
                k for k, own in seam.options(entry).items() if own.argument in at_test and settings[k] != own.default
            )
            titles += [entry.title, *(str(settings[key]) for key in changed)]
    return " + ".join(titles)


def head_choices(settings: Flat) -> Flat:
    """The head's options that pick one of several designs."""
    return {
        key: settings[key]
        for key, option in schema.part_options()
        if option.choices and key in settings and key.rsplit(".", 2)[0] == RELATION
    }
