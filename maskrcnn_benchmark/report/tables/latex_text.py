"""A user's text as LaTeX that prints it."""

import re
import unicodedata
from functools import cache

_ESCAPES = {
    "&": r"\&",
    "%": r"\%",
    "$": r"\$",
    "#": r"\#",
    "_": r"\_",
    "{": r"\{",
    "}": r"\}",
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "`": r"\textasciigrave{}",
    "|": r"\textbar{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
    "\N{MINUS SIGN}": "$-$",
    "\N{PRIME}": "$'$",
    "\N{GREEK LUNATE EPSILON SYMBOL}": r"$\epsilon$",
    "\N{INCREMENT}": r"$\Delta$",
    "\N{SQUARE ROOT}": r"$\surd$",
}
# pdfLaTeX stops at the characters of these commands, which need no package.
_SYMBOLS = """
    alpha beta gamma delta varepsilon zeta eta theta vartheta iota kappa lambda mu nu xi pi rho sigma varsigma tau
    upsilon phi varphi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega
    mp times cdot ast star circ oplus otimes cap cup wedge vee dagger ddagger ell infty partial nabla sum prod
    leq geq ll gg neq approx sim simeq equiv propto in subset supset emptyset forall exists
    leftarrow rightarrow leftrightarrow uparrow downarrow Leftarrow Rightarrow
"""
_SCRIPTS = {"<super>": r"\textsuperscript", "<sub>": r"\textsubscript"}


def latex_text(text: str) -> str:
    """The text on one line. Accented letters and other scripts stay as they are."""
    composed = unicodedata.normalize("NFC", " ".join(text.splitlines()))
    escaped = "".join(map(_escaped, composed))
    return re.sub("-(?=-)", "-{}", escaped)  # two hyphens would become a dash


def _escaped(character: str) -> str:
    if character in _ESCAPES or character.isascii():
        return _ESCAPES.get(character, character)
    if character in _symbols():
        return f"$\\{_symbols()[character]}$"
    form, _, _ = unicodedata.decomposition(character).partition(" ")
    if form in _SCRIPTS:
        return f"{_SCRIPTS[form]}{{{latex_text(unicodedata.normalize('NFKC', character))}}}"
    return character


@cache
def _symbols() -> dict[str, str]:
    """The command of each character."""
    from matplotlib.mathtext import get_unicode_index  # slow to import, and most tables do without it

    return {chr(get_unicode_index(f"\\{command}")): command for command in _SYMBOLS.split()}
