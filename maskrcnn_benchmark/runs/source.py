"""The source of the built-in parts that a run uses. Researchers edit it, and a result must not outlive that.

Lines that hold only a comment do not count.
"""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from maskrcnn_benchmark import __version__
from maskrcnn_benchmark.common.digests import data_digest
from maskrcnn_benchmark.runs.record import Content

_PACKAGE = Path(__file__).parents[1]
_FOLLOWED = ("modeling", "debias", "structures")  # the folders that decide what a model computes
_IMPORT = re.compile(r"^\s*from maskrcnn_benchmark\.([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)


def source_content(parts: Iterable[type]) -> Content:
    """A digest of each file that defines one of these classes or their bases, or that such a file imports.

    Each is named with the release, so records of two releases share none, and do not differ.
    """
    modules = [base.__module__ for part in parts for base in part.__mro__]
    pending = [module.partition(".")[2] for module in modules if module.startswith("maskrcnn_benchmark.")]
    digests = {}
    while pending:
        module = pending.pop()
        if module.startswith(_FOLLOWED) and (found := _read(module)):
            file, digest, imported = found
            if file not in digests:
                digests[file] = digest
                pending += imported
    return Content("built-in parts", {f"{file} of {__version__}": digests[file] for file in sorted(digests)})


@cache
def _read(module: str) -> tuple[str, str, list[str]] | None:
    """A module's file, the digest of its lines of code, and what it may import. It is read once, as it is run once."""
    name = module.replace(".", "/")
    for file in (f"{name}.py", f"{name}/__init__.py"):
        if (_PACKAGE / file).is_file():
            text = (_PACKAGE / file).read_text(encoding="utf-8")
            code = [line for line in text.splitlines() if line.strip() and not line.lstrip().startswith("#")]
            imported = []
            for parent, names in _IMPORT.findall(text):
                imported += [parent, *(f"{parent}.{child}" for child in re.findall(r"\b[a-z]\w*", names))]
            return file, data_digest(code)[:16], imported
    return None
