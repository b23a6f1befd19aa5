"""The names by which a model is scored on a split."""

from yacs.config import CfgNode

from maskrcnn_benchmark.common.errors import InputError
from maskrcnn_benchmark.config import schema
from maskrcnn_benchmark.evaluation.evaluator import check_lists_novel
from maskrcnn_benchmark.runs.record import ACROSS
from maskrcnn_benchmark.structures.annotations import Split
from maskrcnn_benchmark.structures.novel import Novel
from maskrcnn_benchmark.structures.vocabulary import Vocabulary, absent_names, same_names

TO_TEST_ACROSS = f"To test on another data set, set {ACROSS} True"


def for_task(cfg: CfgNode, split: Split, of_model: Vocabulary) -> Split:
    return split if schema.has_relations(cfg) else split.without_relations(of_model.predicates)


def in_scored_names(cfg: CfgNode, split: Split, of_model: Vocabulary, novel: Novel | None, is_across: bool) -> Split:
    if novel is not None and not is_across:
        check_lists_novel(split, novel)
    names = _scored_names(split, _with_novel(of_model, novel, split), is_across or schema.takes_new_names(cfg))
    try:
        return split.in_vocabulary(names)
    except InputError as error:
        raise InputError(f"{error}\n{TO_TEST_ACROSS}; what the model lacks then counts as missed") from None


def has_other_names(split: Split, of_model: Vocabulary, novel: Novel | None) -> bool:
    known = _with_novel(of_model, novel, split)
    return _scored_names(split, known, takes_new_names=True) != known


def _with_novel(of_model: Vocabulary, novel: Novel | None, split: Split) -> Vocabulary:
    """A test uses all names. Where those are the split's, they keep its order."""
    names = of_model if novel is None else novel.added_to(of_model, split.vocabulary)
    return split.vocabulary if names != of_model and names.has_names_of(split.vocabulary) else names


def _scored_names(split: Split, of_model: Vocabulary, takes_new_names: bool) -> Vocabulary:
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
