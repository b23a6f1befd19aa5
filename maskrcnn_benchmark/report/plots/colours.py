"""The colour of each row of a report, which is the same in every plot and on the page."""

import itertools
from collections.abc import Iterable

# All are dark enough for text. Red and green come late, since they also mean wrong and right.
INKS = ("#1f5fa8", "#c25e00", "#7b3294", "#01787a", "#1c1e21", "#b0307a", "#6b6b00", "#7a4a2b", "#b3261e", "#1b7837")
LINE_STYLES = ("-", "--", ":", "-.")  # they tell apart lines of one colour
OF_NO_RUN = "0.55"


def colours_of(names: Iterable[str]) -> dict[str, str]:
    return dict(zip(dict.fromkeys(names), itertools.cycle(INKS)))
