"""Giving new names to a model that knows its classes and predicates only by a text encoder's vectors."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeVar

import torch
from torch import Tensor

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.common.limits import MAX_NAMES
from maskrcnn_benchmark.modeling.text_vectors import TextEncoder
from maskrcnn_benchmark.structures.vocabulary import Vocabulary, absent_names, labels_of

if TYPE_CHECKING:
    from maskrcnn_benchmark.modeling.models.two_stage.model import TwoStage

M = TypeVar("M", bound="TwoStage")


def check_new_names(of_model: Vocabulary, names: Vocabulary, encoder: TextEncoder) -> None:
    """Refuse names that the encoder cannot tell apart."""
    if (count := max(len(names.objects), len(names.predicates))) > MAX_NAMES:
        raise InputError(f"a list of {count:,} names is given; the limit is {MAX_NAMES:,}")
    encoder.check_reads(names.objects, of_model.objects)
    encoder.check_reads(names.predicates, of_model.predicates)


def renamed(model: M, names: Vocabulary) -> M:
    """A copy with the vectors of other names, whose detector looks for those classes."""
    old, encoder = model.vocabulary, TextEncoder(model.spec.text_encoder)
    check_new_names(old, names, encoder)
    with torch.random.fork_rng(devices=[]):
        copy = model.of(model.spec.with_stats(model.spec.stats.in_vocabulary(names)))

    assert model.relation_model.head.name_tables is not None
    class_table, predicate_table = (f"head.{name}" for name in model.relation_model.head.name_tables)
    weights = model.weights()
    weights[class_table] = _vectors(names.objects, old.objects, weights[class_table], encoder)
    weights[predicate_table] = _vectors(names.predicates, old.predicates, weights[predicate_table], encoder)
    copy.load_weights(weights)
    return copy.made_ready(model.runtime).eval()


def _vectors(names: Sequence[str], known: Sequence[str], table: Tensor, encoder: TextEncoder) -> Tensor:
    """[1 + K, E] the rows of `table` for the known names, and the encoder's vectors for the others."""
    rows = torch.from_numpy(labels_of(names, known))
    vectors = torch.cat([table[:1], table[rows.to(table.device)]]).cpu()
    if new := absent_names(names, known):
        encoder.check_gave(table, known)
        vectors[1:][rows == 0] = encoder(new, table.shape[1])[1:]
    return vectors
