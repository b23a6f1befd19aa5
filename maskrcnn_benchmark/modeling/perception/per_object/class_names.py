"""Which of our classes a detector of the Hub can find."""

import logging
from collections.abc import Collection, Sequence
from typing import Any

from maskrcnn_benchmark.common import hub
from maskrcnn_benchmark.common.errors import InputError, blame, first_few, suggestion
from maskrcnn_benchmark.common.files import read_json
from maskrcnn_benchmark.modeling.perception.per_object.trunk import KIND
from maskrcnn_benchmark.modeling.perception.spec import HubDetectorSpec
from maskrcnn_benchmark.modeling.pretrained import prepared_for_names, shared_tokenizer
from maskrcnn_benchmark.modeling.text_vectors import as_words, confused_names
from maskrcnn_benchmark.structures.vocabulary import plain_name

logger = logging.getLogger(__name__)

_OPEN_VOCABULARY_TYPES = ("owlvit", "owlv2")
_CLASS_MAP = "MODEL.HUB_DETECTOR.CLASS_MAP"


def is_open_vocabulary(name: str) -> bool:
    config = _config(name)
    if config.get("model_type") in _OPEN_VOCABULARY_TYPES:
        return True
    if "text_config" in config:
        model, _ = hub.split_revision(name)
        raise InputError(
            f"{model}: is a {config.get('model_type')} model; the open-vocabulary detectors here are OWL-ViT and OWLv2"
        )
    return False


def detector_classes(name: str) -> list[str]:
    """A closed detector's classes, in the order of its outputs."""
    config = _config(name)
    is_detector = any("ObjectDetection" in architecture for architecture in config.get("architectures") or ())
    if not is_detector or not config.get("id2label"):
        model, _ = hub.split_revision(name)
        raise InputError(f"{model}: is not an object detector, or its config.json has no class names in id2label")
    return [str(label) for _, label in sorted(config["id2label"].items(), key=lambda item: int(item[0]))]


def matched_labels(theirs: Sequence[str], classes: Sequence[str], class_map: Sequence[str]) -> list[int]:
    """Our label for each of the detector's classes, or 0. Case and underscores do not matter."""
    label_of = {_key(name): label for label, name in enumerate(classes, 1)}
    renamed = _read_class_map(class_map, theirs)
    return [label_of.get(_key(renamed.get(_key(name), name)), 0) for name in theirs]


def unfindable_classes(spec: HubDetectorSpec, classes: Sequence[str], learned: Collection[str]) -> str:
    """A sentence that names the classes which the detector lacks or confuses, or nothing. It must have one at least.

    A top has rows for the `learned` ones.
    """
    if is_open_vocabulary(spec.name):
        if spec.class_map:
            raise InputError(f"{_CLASS_MAP} is for a closed detector, and this one is told the class names")
        return _confused_classes(spec.name, classes)
    theirs = detector_classes(spec.name)
    found = set(matched_labels(theirs, classes, spec.class_map))
    missing = [name for label, name in enumerate(classes, 1) if label not in found and name not in learned]
    if not missing:
        return ""
    model, _ = hub.split_revision(spec.name)
    logger.debug(f"The classes of {model}: {', '.join(theirs)}\nIt cannot find: {', '.join(missing)}")
    sentence = (
        f"{model} cannot find {len(missing):,} of the {len(classes):,} classes: {first_few(missing, 6)}. "
        f"{_CLASS_MAP} renames its classes, as in [couch = sofa]; MODEL.HUB_DETECTOR.TRAIN top teaches it new ones, "
        "and an open-vocabulary detector takes any name"
    )
    if len(missing) == len(classes):
        raise InputError(sentence)
    return sentence


def _confused_classes(name: str, classes: Sequence[str]) -> str:
    """Classes with the same tokens have the same scores, so every box goes to the first of them."""

    def find() -> list[str]:
        return confused_names(shared_tokenizer(name, KIND), classes)

    confused = prepared_for_names(name, ["confused", list(classes)], find)
    if not confused:
        return ""
    model, _ = hub.split_revision(name)
    shown = first_few([repr(name[:80]) for name in confused], 8)
    return f"{model} cannot read these classes, or reads them as it does others, so it cannot find them all: {shown}"


def _read_class_map(entries: Sequence[str], theirs: Sequence[str]) -> dict[str, str]:
    """Our name by the key of the detector's, from entries such as "couch = sofa"."""
    known = {_key(name) for name in theirs}
    renamed = {}
    with blame(_CLASS_MAP):
        for entry in entries:
            their_name, equals, our_name = (part.strip() for part in entry.partition("="))
            if not equals:
                raise InputError(f"{entry!r} must be the detector's name, =, and yours, as in [couch = sofa]")
            if _key(their_name) not in known:
                raise InputError(f"the detector has no class {their_name!r}.{suggestion(their_name, theirs)}")
            if _key(their_name) in renamed:
                raise InputError(f"{their_name!r} is given twice")
            renamed[_key(their_name)] = our_name
    return renamed


def _key(name: str) -> str:
    return as_words(plain_name(name)).casefold()


def _config(name: str) -> dict[str, Any]:
    path = hub.model_folder(name) / "config.json"
    config = read_json(path)
    if not isinstance(config, dict):
        raise InputError(f"{path}: must be a JSON object")
    return config
