"""The message for keys that do not exist."""

from collections.abc import Collection, Mapping
from difflib import SequenceMatcher

from maskrcnn_benchmark.common.errors import first_few
from maskrcnn_benchmark.compat import config_keys

_LEAST_SIMILARITY = 0.8
_MOST_LISTED = 30


def describe_unknown_keys(source_of: Mapping[str, object], known: Collection[str]) -> str:
    """All of them in one message. `source_of` gives the file or the command line that has each."""
    sentences = []
    for source in dict.fromkeys(source_of.values()):
        keys = [key for key in source_of if source_of[key] == source]
        if len(keys) == 1:
            hint = _hint(keys[0], known)
            sentences.append(f"{source}: unknown key {keys[0]}." + (f" Did you mean {hint}?" if hint else ""))
        else:
            listed = [_with_hint(key, known) for key in keys[:_MOST_LISTED]] + keys[_MOST_LISTED:]
            sentences.append(f"{source}: unknown keys {first_few(listed, _MOST_LISTED)}.")
    if any(config_keys.is_fork_key(key) for key in source_of):
        sentences.append(config_keys.FORK_ADVICE)
    return " ".join(sentences)


def _with_hint(key: str, known: Collection[str]) -> str:
    hint = _hint(key, known)
    return f"{key} (did you mean {hint}?)" if hint else key


def _hint(key: str, known: Collection[str]) -> str:
    """The key that was meant, if only a misspelling or a left-out section separates the two.

    Keys share long prefixes, so comparing them whole would offer unrelated ones.
    """
    if config_keys.is_fork_key(key):
        return ""
    if f"{key}.NAME" in known:
        return f"{key}.NAME"
    likeness = {candidate: _likeness(key.upper().split("."), candidate.split(".")) for candidate in known}
    best = max(likeness.values())
    nearest = [candidate for candidate in known if likeness[candidate] == best]
    return " or ".join(nearest) if best >= _LEAST_SIMILARITY and len(nearest) <= 2 else ""


def _likeness(typed: list[str], candidate: list[str]) -> float:
    """Between 0 and 1. The candidate must have each typed section, in the same order."""

    def similarity(first: str, second: str) -> float:
        return SequenceMatcher(None, first, second).ratio()

    remaining_sections = iter(candidate[:-1])
    for section in typed[:-1]:
        if not any(similarity(section, other) >= _LEAST_SIMILARITY for other in remaining_sections):
            return 0.0
    sections_left_out = len(candidate) - len(typed)
    return similarity(typed[-1], candidate[-1]) - (0.01 if sections_left_out else 0)
