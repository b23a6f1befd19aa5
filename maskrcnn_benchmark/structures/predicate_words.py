"""What the words of an English predicate tell. Any other predicate is taken as it stands."""

from functools import lru_cache

from maskrcnn_benchmark.structures.vocabulary import name_key

_RIDING = ("ride", "rides", "riding")
_KEEPING = ("wear", "wears", "wearing", "hold", "holds", "holding", "carry", "carries", "carrying")
_HANDLING = (*_KEEPING, "use", "uses", "using", "eat", "eats", "eating", "swinging")
# For a vague predicate, the verbs that say more of the same scene. So does any verb with it, such as "sitting on".
_MORE_PRECISE = {"on": _RIDING, "has": _HANDLING, "have": _HANDLING, "with": _HANDLING, "in": _KEEPING[:3]}
_WITH_ONE_SUBJECT = (*_KEEPING, "has", "have")
_NEED_IS = frozenset(
    "above across adjacent against along around at behind below beneath beside between by close for from full in "
    "inside left made near next of on outside over part right to under underneath with within worn".split()
)


@lru_cache(2**16)
def is_more_precise(name: str, vague: str) -> bool:
    """Whether `name` says what `vague` says and more, as "riding" and "sitting on" do for "on"."""
    name, vague = name_key(name), name_key(vague)
    return name in _MORE_PRECISE.get(vague, ()) or (name.endswith(f" {vague}") and _needs_is(vague))


def has_one_subject(name: str) -> bool:
    """Whether an object has this relation to one subject at most, as a hat has one wearer."""
    return name_key(name) in _WITH_ONE_SUBJECT


def as_verb(name: str) -> str:
    """The predicate as it stands in a sentence: "has", "is on", "is riding"."""
    spaced = name.replace("_", " ")
    return f"is {spaced}" if _needs_is(name_key(name)) else spaced


def _needs_is(name: str) -> bool:
    first, *others = name.split() or [""]
    is_participle = first.endswith("ing") or (first.endswith("ed") and bool(others))
    return first in _NEED_IS or is_participle or (first.endswith("er") and others == ["than"])
