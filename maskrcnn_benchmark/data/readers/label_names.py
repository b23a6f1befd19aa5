"""Labels and predicates in our JSON, which may be numbers or names."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from maskrcnn_benchmark.common.errors import InputError, suggestion
from maskrcnn_benchmark.structures.vocabulary import checked_names, labels_in_any_spelling, name_key, plain_name

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Numbering:
    """How one file writes its object labels, or its predicates."""

    key: str  # of the list: object_classes or predicate_classes
    names: tuple[str, ...]  # those of the list; without one, those in use, sorted
    is_listed: bool  # the file has that list
    label_of: dict[str, int]  # for each text in the file that stands for a label

    @classmethod
    def of(cls, content: dict[str, Any], key: str, values: Iterable[Any]) -> "Numbering":
        """The numbering under `key` of a file's `content`. `values` are all the labels of the file, as written."""
        texts = sorted({value for value in values if isinstance(value, str) and value.strip()})
        if content.get(key) in (None, []):
            names = tuple(sorted({plain_name(text) for text in texts}))
            check_one_spelling(names, key)
            _report_like_names(names)
            return cls(key, names, False, _by_name(texts, names))
        names = checked_names(content[key], key.replace("_", " "))
        by_name = _by_name(texts, names)
        by_number = _by_number(texts, len(names))
        if len(by_name) == len(by_number) == len(texts) and by_name != by_number:
            text = next(text for text in texts if by_name[text] != by_number[text])
            raise InputError(
                f'"{text}" is both a name in {key!r} and the number of another; '
                "write numbers without quotes, or keep the names and leave out the list"
            )
        are_numbers = len(by_number) == len(texts) or by_name.items() <= by_number.items()
        return cls(key, names, True, by_number if are_numbers else by_name)

    def numbers(self, values: list[Any]) -> list[Any]:
        """`values`, with a label in the place of each text."""
        return [self._number(value) for value in values]

    def _number(self, value: Any) -> Any:
        if isinstance(value, str):
            if value in self.label_of:
                return self.label_of[value]
            raise InputError(f"{value!r} is not a name in {self.key!r}.{suggestion(value, self.names)}")
        if not self.is_listed:
            raise InputError(f"{repr(value)[:40]} is not a name, and there is no {self.key!r} to give it one")
        return value


def check_one_spelling(names: Iterable[str], key: str) -> None:
    """Refuse names that differ only in case. Without a list, each would be a class of its own."""
    spelling_of: dict[str, str] = {}
    for name in names:
        first = spelling_of.setdefault(name.casefold(), name)
        if first != name:
            raise InputError(f"{first!r} and {name!r} differ only in case; spell them alike, or list both in {key!r}")


def _report_like_names(names: tuple[str, ...]) -> None:
    """Models have been trained on such files, so the names stay apart."""
    spelling_of: dict[str, str] = {}
    for name in names:
        first = spelling_of.setdefault(name_key(name), name)
        if first != name:
            logger.warning(f"{first!r} and {name!r} are two classes; if they are one, spell them alike")


def numbers_among(values: Iterable[Any], count: int) -> set[int]:
    """The labels, from 1 to `count`, that are written as numbers."""
    texts = {str(value) for value in values if isinstance(value, int | float | str)}
    return set(_by_number(list(texts), count).values())


def _by_name(texts: list[str], names: tuple[str, ...]) -> dict[str, int]:
    """The label of each text that is one of `names`."""
    labels = labels_in_any_spelling(texts, names).tolist()
    return {text: label for text, label in zip(texts, labels, strict=True) if label > 0}


def _by_number(texts: list[str], count: int) -> dict[str, int]:
    """The label of each text that spells one. Converters from XML and CSV often leave numbers as text."""
    label_of = {}
    for text in texts:
        try:
            number = float(text)
        except ValueError:
            continue
        if number.is_integer() and 1 <= number <= count:
            label_of[text] = int(number)
    return label_of
