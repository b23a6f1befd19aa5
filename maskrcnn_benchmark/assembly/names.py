"""Using a model with other names than those it was trained with.

Any model predicts a part of its names. One that knows them only by a text encoder's vectors also takes new ones.
"""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor

from maskrcnn_benchmark.common.errors import InputError, first_few, suggestion
from maskrcnn_benchmark.common.limits import MAX_NAMES
from maskrcnn_benchmark.modeling.models import Model, SceneGraphModel
from maskrcnn_benchmark.modeling.narrowing import Narrowing
from maskrcnn_benchmark.modeling.text_vectors import TextEncoder
from maskrcnn_benchmark.structures.annotations import Split
from maskrcnn_benchmark.structures.vocabulary import Vocabulary, absent_names, labels_of, same_names


def scored_names(split: Split, of_model: Vocabulary, takes_new_names: bool) -> Vocabulary:
    """The names that a model predicts for a data set: those that the data set lists, if the model can."""
    return Vocabulary(
        _scored(split.vocabulary.objects, split.lists_objects, of_model.objects, takes_new_names),
        _scored(split.vocabulary.predicates, split.lists_predicates, of_model.predicates, takes_new_names),
    )


def _scored(of_data: tuple[str, ...], is_list: bool, of_model: tuple[str, ...], takes_new: bool) -> tuple[str, ...]:
    if same_names(of_data, of_model) or not of_data:
        return of_model
    if absent_names(of_data, of_model):
        return of_data if takes_new else of_model  # renumbering the data then names what the model lacks
    return of_data if is_list else of_model  # without a list, the data has only the names that happen to occur


def model_for_names(model: Model, names: Vocabulary) -> Model:
    """The model that predicts `names`, and numbers its output by them. The given one does not change."""
    if names == model.vocabulary:
        return model
    if model.spec.takes_new_names:
        assert isinstance(model, SceneGraphModel)
        return _renamed(model, names)
    check_has_names(model.vocabulary, names)
    narrowed = copy.copy(model)  # it shares the modules
    narrowed.narrowing = Narrowing.of(model.vocabulary, names)
    return narrowed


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


def check_new_names(of_model: Vocabulary, names: Vocabulary, encoder: TextEncoder) -> None:
    """For a model that takes new names: refuse those that its encoder cannot tell apart."""
    if (count := max(len(names.objects), len(names.predicates))) > MAX_NAMES:
        raise InputError(f"a list of {count:,} names is given; the limit is {MAX_NAMES:,}")
    encoder.check_reads(names.objects, of_model.objects)
    encoder.check_reads(names.predicates, of_model.predicates)


def _renamed(model: SceneGraphModel, names: Vocabulary) -> SceneGraphModel:
    """A copy with the vectors of other names, whose detector looks for those classes."""
    old, encoder = model.vocabulary, TextEncoder(model.spec.text_encoder)
    check_new_names(old, names, encoder)
    spec = model.spec.with_stats(model.spec.stats.in_vocabulary(names))
    with torch.random.fork_rng(devices=[]):
        perception = spec.perception.build(spec.perception_spec)
        renamed = SceneGraphModel(spec, perception, model.inference.scorer.build(spec.stats))

    assert model.relation_model.head.name_tables is not None
    class_table, predicate_table = (f"head.{name}" for name in model.relation_model.head.name_tables)
    weights = model.weights()
    weights[class_table] = _vectors(names.objects, old.objects, weights[class_table], encoder)
    weights[predicate_table] = _vectors(names.predicates, old.predicates, weights[predicate_table], encoder)
    renamed.load_weights(weights)
    renamed.to(model.perception.device)
    renamed.speed_up(model.dtype)
    return renamed.eval()


def _vectors(names: Sequence[str], known: Sequence[str], table: Tensor, encoder: TextEncoder) -> Tensor:
    """[1 + K, E] the rows of `table` for the known names, and the encoder's vectors for the others."""
    rows = torch.from_numpy(labels_of(names, known))
    vectors = torch.cat([table[:1], table[rows.to(table.device)]]).cpu()
    if new := absent_names(names, known):
        encoder.check_gave(table, known)
        vectors[1:][rows == 0] = encoder(new, table.shape[1])[1:]
    return vectors
