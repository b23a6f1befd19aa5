"""Mirroring training images. It is safe only where we know which names change in a mirror."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from maskrcnn_benchmark.common.errors import InputError, suggestion
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.batch import IGNORED, Sample
from maskrcnn_benchmark.structures.vg150 import VG150
from maskrcnn_benchmark.structures.vocabulary import Vocabulary

_NO_MIRROR_IMAGE = -1
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\S")
_OTHER_SIDE = {"left": "right", "right": "left", "leftmost": "rightmost", "rightmost": "leftmost"}

_OPEN_IMAGES_PREDICATES = """
at catch contain cut dance drink eat handshake hang highfive hits holding_hands holds hug inside_of interacts_with kick
kiss on plays read ride skateboard ski snowboard surf talk_on_phone throw under wears
""".split()
_VRD_CLASSES = 100
_VRD_PREDICATES = """
above across adjacent_to against at attach_to behind below beneath beside by carry contain cover drive drive_on eat face
feed fly follow has hit hold in in_the_front_of inside kick lean_on look lying_on near next_to on on_the_left_of
on_the_right_of on_the_top_of outside_of over park_behind park_next park_on play_with pull rest_on ride sit_behind
sit_next_to sit_on sit_under skate_on sleep_next_to sleep_on stand_behind stand_next_to stand_on stand_under talk
taller_than touch under use walk walk_beside walk_next_to walk_past walk_to watch wear with
""".split()


def is_published_benchmark(vocabulary: Vocabulary, from_catalogue: bool) -> bool:
    """Whether the data is VG150, Open Images or VRD, whose published recipes mirror images.

    It goes by the names, since people also put their own data into a benchmark's files.
    """
    predicates = set(vocabulary.predicates)
    if from_catalogue and (predicates <= set(VG150.predicates) or predicates <= set(_OPEN_IMAGES_PREDICATES)):
        return True
    is_vrd = predicates == {name.replace("_", " ") for name in _VRD_PREDICATES}
    return vocabulary.has_names_of(VG150) or (is_vrd and len(vocabulary.objects) == _VRD_CLASSES)


def read_opposites(entries: Sequence[str], vocabulary: Vocabulary) -> dict[str, str]:
    """Each name's mirror image, from entries such as "west of = east of", in both directions.

    An entry such as "clockwise =" has no opposite, and gives an empty string.
    """
    known_names = vocabulary.objects + vocabulary.predicates
    opposites: dict[str, str] = {}
    for entry in entries:
        if entry.count("=") != 1:
            raise InputError(f"{entry!r} must be two names with = between them, as in [west of = east of]")
        names = [name.strip() for name in entry.split("=") if name.strip()]
        for name in names:
            if name not in known_names:
                hint = suggestion(name, known_names)
                raise InputError(f"the training set has no class or predicate {name!r}.{hint}")
            if name in opposites:
                raise InputError(f"{name!r} is given twice")
        if not (set(names) <= set(vocabulary.objects) or set(names) <= set(vocabulary.predicates)):
            raise InputError(f"{entry!r} joins a class with a predicate")
        if len(names) == 2:
            first, second = names
            opposites[first] = second
            opposites[second] = first
        else:
            opposites |= dict.fromkeys(names, "")
    return opposites


def mirrored_labels(names: tuple[str, ...], opposites: Mapping[str, str]) -> np.ndarray:
    """[1 + K] what the background and each of K labels become in a mirror.

    English "left" and "right" need no entry in `opposites`.
    """
    words = [_words(name) for name in names]
    label_of_words = {spelling: label for label, spelling in enumerate(words, 1)}
    label_of_name = {name: label for label, name in enumerate(names, 1)}
    mirrored = [0]
    for name, spelling in zip(names, words, strict=True):
        other_side = tuple(_OTHER_SIDE.get(word, word) for word in spelling)
        if name in opposites:
            mirrored.append(label_of_name.get(opposites[name], _NO_MIRROR_IMAGE))
        elif other_side != spelling:
            mirrored.append(label_of_words.get(other_side, _NO_MIRROR_IMAGE))
        else:
            mirrored.append(label_of_name[name])
    return np.array(mirrored)


def _words(name: str) -> tuple[str, ...]:
    """The words of a name in lower case, also if it is written like leftOf."""
    return tuple(word.lower() for word in _WORD.findall(name))


class Flip:
    """Mirror an image, its boxes, and the labels that speak of a side."""

    def __init__(self, vocabulary: Vocabulary, probability: float, opposites: Mapping[str, str]):
        self.probability = probability
        self.objects = mirrored_labels(vocabulary.objects, opposites)
        self.predicates = mirrored_labels(vocabulary.predicates, opposites)

    def __call__(self, sample: Sample) -> Sample:
        """The mirrored sample, or the same one if a label of it has no mirror image in the vocabulary."""
        supervised = sample.relations[:, 2] != IGNORED
        labels = self.objects[sample.labels]
        predicates = self.predicates[sample.relations[supervised, 2]]
        if _NO_MIRROR_IMAGE in labels or _NO_MIRROR_IMAGE in predicates:
            return sample
        width, _ = sample.size
        detections = sample.detections
        if detections is not None:
            detected_labels = self.objects[detections.labels]
            if _NO_MIRROR_IMAGE in detected_labels:
                return sample
            detections = replace(detections, boxes=box_ops.mirror(detections.boxes, width), labels=detected_labels)
        relations = sample.relations.copy()
        relations[supervised, 2] = predicates
        return replace(
            sample,
            pixels=None if sample.pixels is None else sample.pixels.flip(1),
            unread=None if sample.unread is None else sample.unread.mirrored(),
            boxes=box_ops.mirror(sample.boxes, width),
            labels=labels,
            relations=relations,
            detections=detections,
        )
