"""Predicates that say only how two boxes lie, such as "left of" and "bigger than".

A text encoder gives opposites nearly the same vector, so the boxes have to decide between them.
"""

import math
import re
from enum import IntEnum, auto

import torch
from torch import Tensor

from maskrcnn_benchmark.modeling.heads.base import IMPOSSIBLE
from maskrcnn_benchmark.modeling.text_vectors import plain_words
from maskrcnn_benchmark.structures import boxes as box_ops
from maskrcnn_benchmark.structures.objects import Objects, Pairs
from maskrcnn_benchmark.structures.statistics import DatasetStats

_INSIDE_SHARE = 0.5  # of a box, that another must cover. What is inside often sticks out, as flowers do from a vase
_ODDS_OF_A_FACT = 0.003  # against "no relation": above a far-fetched guess. More would crowd out real relations


class Meaning(IntEnum):
    """What a predicate says of its subject's box."""

    NOTHING = 0
    LEFT = auto()
    RIGHT = auto()
    ABOVE = auto()
    BELOW = auto()
    BIGGER = auto()
    SMALLER = auto()
    WIDER = auto()
    NARROWER = auto()
    TALLER = auto()
    SHORTER = auto()
    INSIDE = auto()
    AROUND = auto()


# "on", "on top of", "in" and "outside" are left out: people use them whichever way the boxes lie.
_WORDS = {
    Meaning.LEFT: "left",
    Meaning.RIGHT: "right",
    Meaning.ABOVE: "above|over|higher",
    Meaning.BELOW: "below|under|beneath|underneath|lower",
    Meaning.BIGGER: "bigger|larger",
    Meaning.SMALLER: "smaller|tinier",
    Meaning.WIDER: "wider|broader",
    Meaning.NARROWER: "narrower",
    Meaning.TALLER: "taller",
    Meaning.SHORTER: "shorter",
    Meaning.INSIDE: "inside|within|(contained|enclosed) (in|within|by)|surrounded by",
    Meaning.AROUND: "around|surround(s|ing)?|contain(s|ing)?|enclos(e|es|ing)",
}
# Such a verb leaves the meaning as it is, except in "standing around" or "hanging over".
_PLACED = "located|positioned|placed|situated|parked|(stand|sit|sitt|lie|ly|hang|fly)(s|ing)?"
_BEFORE = f"((is|are) )?(({_PLACED}) (?!around|over))?((directly|just|much|far|further) )?((to|on|at) )?(the )?"
_AFTER = "( hand)?( side)?( (of|than|to|from))?"
_PATTERNS = {meaning: re.compile(f"{_BEFORE}({words}){_AFTER}") for meaning, words in _WORDS.items()}


def meaning_of(predicate: str) -> Meaning:
    """LEFT for "is to the left of" or "leftOf", and NOTHING for "left on" or "holding"."""
    words = plain_words(predicate)
    for meaning, pattern in _PATTERNS.items():
        if pattern.fullmatch(words):
            return meaning
    return Meaning.NOTHING


class GeometryCheck:
    """Rules out the geometric predicates that a pair's boxes contradict.

    One that they bear out keeps its learned logit. If the model was not trained on its name, that logit says little,
    and it is raised. It holds no tensor, so a model that has it can be built on the meta device.
    """

    def __init__(self, stats: DatasetStats):
        self.meanings = [meaning_of(name).value for name in stats.vocabulary.predicates]  # [R - 1]
        is_new = stats.new_predicates().tolist()
        self.is_raised = [
            new and meaning != Meaning.NOTHING for meaning, new in zip(self.meanings, is_new, strict=True)
        ]

    def __call__(self, logits: Tensor, objects: Objects, pairs: Pairs) -> Tensor:
        """[P, R] to [P, R], the background first."""
        background, foreground = logits[:, :1], logits[:, 1:]
        if any(self.is_raised):
            raised = torch.logaddexp(foreground, background + math.log(_ODDS_OF_A_FACT))
            foreground = torch.where(torch.tensor(self.is_raised, device=logits.device), raised, foreground)
        is_allowed = _meanings_allowed(objects, pairs)[:, self.meanings]
        return torch.cat([background, torch.where(is_allowed, foreground, IMPOSSIBLE)], 1)


def _meanings_allowed(objects: Objects, pairs: Pairs) -> Tensor:
    """[P, M] whether each of the M meanings can hold for each pair. Two opposites never both do."""
    subject_boxes = pairs.of_subject(objects.boxes)
    object_boxes = pairs.of_object(objects.boxes)
    subject_x, subject_y, subject_width, subject_height = _centres_and_sides(subject_boxes)
    object_x, object_y, object_width, object_height = _centres_and_sides(object_boxes)
    subject_area = subject_width * subject_height
    object_area = object_width * object_height
    overlap = box_ops.intersection(subject_boxes, object_boxes)
    holds = {
        Meaning.NOTHING: torch.ones_like(overlap, dtype=torch.bool),
        Meaning.LEFT: subject_x < object_x,
        Meaning.RIGHT: subject_x > object_x,
        Meaning.ABOVE: subject_y < object_y,
        Meaning.BELOW: subject_y > object_y,
        Meaning.BIGGER: subject_area > object_area,
        Meaning.SMALLER: subject_area < object_area,
        Meaning.WIDER: subject_width > object_width,
        Meaning.NARROWER: subject_width < object_width,
        Meaning.TALLER: subject_height > object_height,
        Meaning.SHORTER: subject_height < object_height,
        Meaning.INSIDE: (subject_area < object_area) & (overlap >= _INSIDE_SHARE * subject_area),
        Meaning.AROUND: (subject_area > object_area) & (overlap >= _INSIDE_SHARE * object_area),
    }
    return torch.stack([holds[meaning] for meaning in Meaning], 1)


def _centres_and_sides(boxes: Tensor) -> tuple[Tensor, ...]:
    """[P, 4] boxes to four [P]: the centre's x and y, the width and the height."""
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    return *centres.unbind(1), *box_ops.sides(boxes).unbind(1)
