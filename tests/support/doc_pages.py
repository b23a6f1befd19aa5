"""Runs the examples of a page of the docs, in order, in the working directory: python doc_pages.py PAGE"""

import re
import shlex
import sys
from pathlib import Path

from helpers import REPOSITORY, launch, sgg

_BLOCK = re.compile(r"(<!-- not run: [^\n]* -->\n)?```(\w*)\n(.*?)```", re.S)
_FILE_NAME = re.compile(r"# (\S+\.(?:py|yaml))\n")


def blocks(page):
    """The language and the text of each block that is not marked as not run."""
    text = Path(page).read_text(encoding="utf-8")
    return [(language, code) for mark, language, code in _BLOCK.findall(text) if not mark]


def run_page(page):
    for language, code in blocks(page):
        if named := _FILE_NAME.match(code):
            Path(named[1]).write_text(code, encoding="utf-8")
        elif language == "python":
            exec(code, {})
        elif language == "bash":
            for line in code.replace("\\\n", " ").splitlines():
                run_command(*shlex.split(line, comments=True))


def run_command(program, *arguments):
    """A script is the repository's. A command that none of these rules covers fails the test."""
    arguments = [REPOSITORY / word if word.startswith(("tools/", "scripts/")) else word for word in arguments]
    if program == "sgg":
        sgg(*arguments)
    elif program == "torchrun":
        launch("-m", "torch.distributed.run", *arguments, cwd=Path.cwd())
    else:
        assert program == "python" and ">" not in arguments
        launch(*arguments, cwd=Path.cwd())


if __name__ == "__main__":
    run_page(sys.argv[1])
