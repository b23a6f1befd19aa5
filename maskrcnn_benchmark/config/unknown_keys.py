"""The message for keys that do not exist."""

from collections.abc import Collection, Mapping
from difflib import SequenceMatcher

from maskrcnn_benchmark.common.errors import first_few
from maskrcnn_benchmark.compat import config_keys

_LEAST_SIMILARITY = 0.8
_MOST_LISTED = 30


def describe_unknown_keys(source_of: Mapping[str, object], known: Collection[str]) -> str:
    """One message for all the unknown keys. `source_of` gives the file or command line that has each."""
    sentences = []
    for source in dict.fromkeys(source_of.values()):
        keys = [key for key in source_of if source_of[key] == source]
        if len(keys) == 1:
            sentences.append(f"{source}: unknown key {keys[0]}.")
            if hint := _hint(keys[0], known):
                sentences.append(f"Did you mean {hint}?")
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
    if best < _LEAST_SIMILARITY or len(nearest) > 2:
        return ""
    return " or ".join(nearest)


def _likeness(typed: list[str], candidate: list[str]) -> float:
    """How alike two keys' parts are, up to 1. The candidate must have each typed section, in the same order."""
    remaining_sections = iter(candidate[:-1])  # each search goes on where the last one ended
    for section in typed[:-1]:
        if not any(_similarity(section, other) >= _LEAST_SIMILARITY for other in remaining_sections):
            return 0.0
    likeness = _similarity(typed[-1], candidate[-1])
    if len(candidate) != len(typed):
        likeness -= 0.01  # so that a key with no section left out wins a tie
    return likeness


def _similarity(first: str, second: str) -> float:
    return SequenceMatcher(None, first, second).ratio()
