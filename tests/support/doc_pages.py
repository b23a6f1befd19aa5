"""Reads the code blocks of a page of the docs, and runs them in order in the working directory."""

import io
import re
import runpy
import shlex
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

from helpers import REPOSITORY, launch, outcome

DOCS = REPOSITORY / "docs"
PAGES = [
    *(REPOSITORY / name for name in ("README.md", "CONTRIBUTING.md", "CHANGELOG.md", "examples/README.md")),
    *sorted(DOCS.glob("*.md")),
    *sorted(DOCS.glob("reference/*.md")),
]

_BLOCK = re.compile(r"^( *)(?:<!-- not run: ([^\n]*) -->\n *)?```(\w*)\n(.*?)^ *```", re.S | re.M)
_FILE_NAME = re.compile(r"# (\S+\.(?:py|yaml))\n")
_NUMBER = re.compile(r"[-+]?\d+(?:[.,]\d+)*")


@dataclass(frozen=True)
class Block:
    language: str
    code: str
    excuse: str  # why no test runs it, from the comment `<!-- not run: ... -->` above it

    @property
    def file_name(self):
        """A block whose first line is a comment with a file's name is that file."""
        named = _FILE_NAME.match(self.code)
        return named[1] if named else None

    @property
    def is_run(self):
        return self.language in ("bash", "python") and not self.excuse and not self.file_name


def blocks(page):
    found = _BLOCK.findall((DOCS / page).read_text(encoding="utf-8"))
    return [Block(language, re.sub(f"(?m)^{indent}", "", code), excuse) for indent, excuse, language, code in found]


def commands_in(script):
    """The words of each command."""
    lines = script.replace("\\\n", " ").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


def run_page(page, before=None, refused=None, checks_outputs=True):
    """Runs the page, which is named from docs/, and returns all that it printed.

    A `text` block that comes next after a block that is run must have the form of what that printed.
    `before` maps the start of a command to a function, for what the reader does by hand before that command.
    `refused` is the start of a command that the page says ends with an error.
    """
    session = _Session(before or {}, refused)
    printed = []
    follows_code = False
    for block in blocks(page):
        if block.file_name:
            Path(block.file_name).write_text(block.code, encoding="utf-8")
        elif block.is_run:
            printed.append(session.run(block))
        elif block.language == "text" and follows_code and checks_outputs:
            assert_has_the_form(block.code, printed[-1])
        follows_code = block.is_run
    assert not session.before, "the page has no such command"
    return "".join(printed)


def assert_has_the_form(shown, printed):
    """Each line that is shown was printed, in that order. Numbers and spacing may differ, and ... is any text."""
    printed_lines = map(_form, printed.splitlines())
    for line in shown.splitlines():
        if line.strip() in ("", "..."):
            continue
        pattern = ".*".join(re.escape(part.strip()) for part in _form(line).split("..."))
        is_printed = any(re.fullmatch(pattern, other) for other in printed_lines)
        assert is_printed, f"the page shows\n{line}\nbut the output is\n{printed}"


def _form(line):
    line = re.sub("-{2,}", "--", _NUMBER.sub("0", line))  # a table's rule is as wide as its numbers
    return " ".join(line.split())


class _Session:
    """What lasts from one block of a page to the next."""

    def __init__(self, before, refused):
        self.before = dict(before)
        self.refused = refused
        self.variables = {"__name__": "__main__"}
        self.servers = {}  # the web applications, by their address

    def run(self, block):
        with redirect_stdout(io.StringIO()) as printed:
            if block.language == "python":
                exec(block.code, self.variables)
            else:
                for words in commands_in(block.code):
                    self.run_command(*words)
        return printed.getvalue()

    def run_command(self, program, *arguments):
        """A command that none of these rules covers fails the test."""
        command = " ".join([program, *arguments])
        for start in list(self.before):
            if command.startswith(start):
                self.before.pop(start)()
        assert not {">", "|", "&&"} & set(arguments)
        is_example = program == "python" and arguments[0].startswith("examples/")
        arguments = [_expanded(word) for word in arguments]
        if program == "sgg":
            code, printed, errors = outcome(arguments)
            assert code == (1 if self.refused and command.startswith(self.refused) else 0), errors
            print(printed, errors if code else "", sep="", end="")
        elif is_example:
            self.run_example([word for word in arguments if word != "&"])
        elif program == "curl":
            self.post(*arguments)
        elif program == "torchrun":
            print(launch("-m", "torch.distributed.run", *arguments, cwd=Path.cwd()).stdout, end="")
        else:
            assert program == "python"
            print(launch(*arguments, cwd=Path.cwd()).stdout, end="")

    def run_example(self, arguments):
        """A server takes no port, since a program of the user's may have it. `post` calls its application."""

        def serve(host, port, application, **_):
            self.servers[f"http://{host}:{port}"] = application

        with patch.object(sys, "argv", arguments), patch("werkzeug.serving.run_simple", serve):
            runpy.run_path(arguments[0], run_name="__main__")

    def post(self, option, file, url):
        assert option == "--data-binary" and file.startswith("@")
        address, path = re.fullmatch(r"(http://[^/]*)(.*)", url).groups()
        answer = self.servers[address].test_client().post(path, data=Path(file[1:]).read_bytes())
        assert answer.status_code == 200, answer.text
        print(answer.text)


def _expanded(word):
    """A script is the repository's, and the reader's home is the working directory."""
    if word.startswith("~/"):
        return str(Path.cwd() / word[2:])
    return str(REPOSITORY / word) if word.startswith(("tools/", "scripts/", "examples/")) else word
