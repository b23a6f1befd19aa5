"""Kinds of fault in annotations. In one image they are slips; in many, they show that a whole file is misread."""

from maskrcnn_benchmark.common.errors import InputError


class MisfitBoxes(InputError):
    """The boxes do not fit the image, as if they were in another convention or its sides were swapped."""


class DamagedFile(InputError):
    """An image's file cannot be read. However many there are, that says nothing about the annotations."""


class NoSuchBox(InputError):
    """A relation points to a box that the image does not have."""


class LabelZero(InputError):
    """An object's label is 0, where labels count from 1."""


class PredicateZero(InputError):
    """A predicate is 0, where predicates count from 1."""


class LabelPastEnd(InputError):
    """An object's label is one past the last, where labels count from 0."""


class PredicatePastEnd(InputError):
    """A predicate is one past the last, where predicates count from 0."""
