"""What the words of an English predicate tell. Any other predicate is taken as it stands."""

from functools import lru_cache

from maskrcnn_benchmark.structures.vocabulary import name_key

_RIDING = ("ride", "rides", "riding")
_KEEPING = ("wear", "wears", "wearing", "hold", "holds", "holding", "carry", "carries", "carrying")
_HANDLING = (*_KEEPING, "use", "uses", "using", "eat", "eats", "eating", "swinging")
# For a vague predicate, the verbs that say more of the same scene. So does any verb with it, such as "sitting on".
_MORE_PRECISE = {"on": _RIDING, "has": _HANDLING, "have": _HANDLING, "with": _HANDLING, "in": _KEEPING[:3]}
_NEED_IS = frozenset(
    "above across adjacent against along around at behind below beneath beside between by close for from full in "
    "inside left made near next of on outside over part right to under underneath with within worn".split()
)


@lru_cache(2**16)
def is_more_precise(name: str, vague: str) -> bool:
    """Whether `name` says what `vague` says and more, as "riding" and "sitting on" do for "on"."""
    name, vague = name_key(name), name_key(vague)
    return name in _MORE_PRECISE.get(vague, ()) or (name.endswith(f" {vague}") and _needs_is(vague))


@lru_cache(2**16)
def gist(name: str) -> str:
    """What predicates share that describe much the same scene, such as "on", "in" and "riding"."""
    if places_subject(name):
        return "on"
    return "has" if places_object(name) or name_key(name) in _HANDLING else name


def places_subject(name: str) -> bool:
    """Whether the object holds the subject up, as in "on", "sitting in" and "riding"."""
    key = name_key(name)
    return key in _RIDING or key.rpartition(" ")[2] in ("on", "in")


def places_object(name: str) -> bool:
    """Whether the subject holds the object up, as in "wearing" and "has"."""
    return name_key(name) in (*_KEEPING, "has", "have")


def as_verb(name: str) -> str:
    """The predicate as it stands in a sentence: "has", "is on", "is riding"."""
    spaced = name.replace("_", " ")
    return f"is {spaced}" if _needs_is(name_key(name)) else spaced


def _needs_is(name: str) -> bool:
    first, *others = name.split() or [""]
    is_participle = first.endswith("ing") or (first.endswith("ed") and bool(others))
    return first in _NEED_IS or is_participle or (first.endswith("er") and others == ["than"])
