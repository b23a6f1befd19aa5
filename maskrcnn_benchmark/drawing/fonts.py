"""Fonts for names in any script. matplotlib brings DejaVu, and the machine's fonts fill in what that lacks."""

import sys
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from matplotlib import font_manager
from matplotlib.font_manager import FontEntry, FontProperties
from matplotlib.ft2font import FT2Font

_FAMILY = "DejaVu Sans"


def font_for(texts: Iterable[str]) -> dict[str, Any]:
    """matplotlib's text properties with which all the texts can be read. Latin, Greek and Cyrillic need none."""
    characters = [character for character in dict.fromkeys("".join(texts)) if _is_visible(character)]
    if _in_every_style().issuperset(map(ord, characters)):
        return {}
    families = [_FAMILY, *filter(None, map(machine_fonts().family_with, characters))]
    # The fonts of other scripts seldom come in italics or in bold.
    return {"family": list(dict.fromkeys(families)), "style": "normal", "weight": "normal"}


def font_file_for(text: str) -> str:
    """One font for a whole text, as Pillow needs. A font of another script mostly has Latin letters too."""
    families = font_for([text]).get("family", [_FAMILY])
    return font_manager.findfont(FontProperties(family=[families[-1]]))


def _is_visible(character: str) -> bool:
    is_variation_selector = "\ufe00" <= character <= "\ufe0f"
    return not unicodedata.category(character).startswith("C") and not is_variation_selector


@cache
def _in_every_style() -> set[int]:
    """The code points that DejaVu has upright, in italics and in bold."""
    fonts = [_dejavu(), _dejavu(style="italic"), _dejavu(weight="bold")]
    return set.intersection(*(set(font.get_charmap()) for font in fonts))


def _dejavu(**style: Any) -> FT2Font:
    return FT2Font(font_manager.findfont(FontProperties(family=_FAMILY, **style)))


class _MachineFonts:
    """It looks at the font folders itself, since matplotlib's list lacks any font installed after its first use."""

    def __init__(self) -> None:
        self._in_use = {_FAMILY: _dejavu()}
        # A last resort font has a placeholder for everything.
        files = [file for file in font_manager.findSystemFonts() if "lastresort" not in file.lower()]
        self._files = sorted(files, key=_plainest_first)
        self._lacking: set[str] = set()

    def family_with(self, character: str) -> str | None:
        """The name by which matplotlib finds a font that has the character. The first that none has gets a warning."""
        for family, font in self._in_use.items():
            if font.get_char_index(ord(character)):
                return family
        if character in self._lacking:
            return None
        for file in self._files:
            with suppress(OSError, RuntimeError):  # a damaged file, or bitmaps such as those of colour emoji
                font = FT2Font(file)
                if font.scalable and font.get_char_index(ord(character)):
                    return self._use(file, font)
        if not self._lacking:
            # The log goes to the standard output, where it would spoil a table that is piped into a file.
            print(
                f"sgg: warning: no font on this machine has {character} (U+{ord(character):04X}), so pictures show "
                "placeholders in such names. Install one for that script, such as Noto's. Colour fonts cannot be used",
                file=sys.stderr,
            )
        self._lacking.add(character)
        return None

    def _use(self, file: str, font: FT2Font) -> str:
        family = Path(file).name  # its real family may have other files, with other characters
        font_manager.fontManager.ttflist.append(FontEntry(fname=file, name=family, size="scalable"))
        self._in_use[family] = font
        return family


machine_fonts = cache(_MachineFonts)


def _plainest_first(file: str) -> tuple[bool, bool, str]:
    name = Path(file).name.lower()
    is_styled = any(word in name for word in ("bold", "italic", "oblique", "light", "thin", "black", "mono"))
    return is_styled, "sans" not in name, name
