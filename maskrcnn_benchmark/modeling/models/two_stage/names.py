"""Giving new names to a model that knows its classes and predicates only by a text encoder's vectors."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

import torch
from torch import Tensor
from torch.nn import functional as F

from maskrcnn_benchmark.common.errors import InputError, first_few
from maskrcnn_benchmark.common.limits import MAX_NAMES
from maskrcnn_benchmark.modeling.models.two_stage.detector_parts import CLASS_ROWS, with_frozen_parts
from maskrcnn_benchmark.modeling.text_vectors import TextEncoder, plain_words
from maskrcnn_benchmark.structures.vocabulary import Vocabulary, absent_names, labels_of, respelt

if TYPE_CHECKING:
    from maskrcnn_benchmark.modeling.models.two_stage.model import TwoStage

M = TypeVar("M", bound="TwoStage")

_NEGATION = re.compile(
    r"\b(no|not|non|never|neither|cannot|without|w/o|\w+n't|(is|are|was|were|do|does|did|has|have|ca)nt)\b"
)
# Such a word as a part of what a thing is called, as in "no parking sign" or "no. 2 pencil".
_NAME_OF_A_THING = re.compile(
    r"(?<!with )\b(no|non|do not|don'?t)( \S+)+ (sign|signal|symbol|notice|sticker|marking|zone|area)s?$"
    r"|\bno\.? ?\d|\b(forget|touch) me not|\bnon (stick|slip)\b"
)


def check_new_names(of_model: Vocabulary, names: Vocabulary, encoder: TextEncoder) -> None:
    """Refuse names that the encoder cannot tell apart, from one another or from their opposites."""
    if (count := max(len(names.objects), len(names.predicates))) > MAX_NAMES:
        raise InputError(f"a list of {count:,} names is given; the limit is {MAX_NAMES:,}")
    _check_not_negated(names.objects, of_model.objects)
    _check_not_negated(names.predicates, of_model.predicates)
    encoder.check_reads(names.objects, of_model.objects)
    encoder.check_reads(names.predicates, of_model.predicates)


def _check_not_negated(names: Sequence[str], known: Sequence[str]) -> None:
    """An encoder gives "not wearing" nearly the vector of "wearing". Only training can part the two."""
    trained = {plain_words(name) for name in known}
    if negated := [name for name in names if plain_words(name) not in trained and _is_negated(name)]:
        shown = first_few([repr(name[:80]) for name in negated], 8)
        raise InputError(
            f"the model does not understand negation, and would take these names for their opposites: {shown}. "
            "Ask for what is there, such as 'wearing' or 'helmet', and look for where it is missing or has a low "
            "score; or train a model on these names"
        )


def _is_negated(name: str) -> bool:
    return _NEGATION.search(_NAME_OF_A_THING.sub("", plain_words(name))) is not None


def renamed(model: M, names: Vocabulary) -> M:
    """A copy with the vectors of other names, whose detector looks for those classes."""
    old, encoder = model.vocabulary, TextEncoder(model.spec.text_encoder)
    check_new_names(old, names, encoder)
    spec = with_frozen_parts(model.spec.with_stats(model.spec.stats.in_vocabulary(names)))
    with torch.random.fork_rng(devices=[]):
        copy = model.of(replace(spec, is_new=False))

    assert model.relation_model.head.name_tables is not None
    class_table, predicate_table = (f"head.{name}" for name in model.relation_model.head.name_tables)
    weights = model.weights()
    weights[class_table] = _vectors(names.objects, old.objects, weights[class_table], encoder)
    weights[predicate_table] = _vectors(names.predicates, old.predicates, weights[predicate_table], encoder)
    if CLASS_ROWS in weights:  # a new class has zeros, and so only what the top has learned of all classes
        rows = torch.from_numpy(labels_of(names.objects, old.spelt_as(names).objects))
        weights[CLASS_ROWS] = F.pad(weights[CLASS_ROWS].cpu(), (0, 0, 1, 0))[rows]
    copy.load_weights(weights)
    if spec.hub_detector and spec.hub_detector.has_own_network:  # it is large, and the same for all names
        copy.perception.network = model.perception.network
    return copy.made_ready(model.runtime).eval()


def _vectors(names: tuple[str, ...], known: tuple[str, ...], table: Tensor, encoder: TextEncoder) -> Tensor:
    """[1 + K, E] the rows of `table` for the known names, and the encoder's vectors for the others."""
    as_asked = respelt(known, names)
    rows = torch.from_numpy(labels_of(names, as_asked))
    vectors = torch.cat([table[:1], table[rows.to(table.device)]]).cpu()
    if new := absent_names(names, as_asked):
        encoder.check_gave(table, known)
        vectors[1:][rows == 0] = encoder(new, table.shape[1])[1:]
    return vectors
