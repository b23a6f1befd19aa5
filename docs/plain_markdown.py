"""A Sphinx extension that lets the pages be plain Markdown, which reads the same in the repository.

The sidebar is made from the lists of index.md. A file outside docs/ that a page links to becomes a page too.
"""

import os
import re
import shutil
from pathlib import Path

from sphinx.application import Sphinx

DOCS = Path(__file__).resolve().parent
REPOSITORY = DOCS.parent
COPIES = DOCS / "repository"  # Sphinx reads only one folder. This exists during a build
LANGUAGES = {".py": "python", ".yaml": "yaml", ".cff": "yaml", ".toml": "toml", ".sh": "bash", ".csv": "text"}

_LINK = re.compile(r"(?<=\]\()[^\s()#:]+(?=[#)])")  # the path of a relative link, without its anchor
_ITEM = re.compile(r"^- \[(.*?)\]\((.*?)\.md\)", re.MULTILINE)


def setup(app: Sphinx) -> None:
    app.connect("builder-inited", copy_linked_files)
    app.connect("source-read", adapt_page)
    app.connect("build-finished", lambda app, error: shutil.rmtree(COPIES))


def copy_linked_files(app: Sphinx) -> None:
    """Follow the links from the pages, and from the Markdown files that those link to."""
    shutil.rmtree(COPIES, ignore_errors=True)  # an interrupted build may have left it
    pending = list(DOCS.rglob("*.md"))
    while pending:
        source = pending.pop()
        for link in _LINK.findall(source.read_text(encoding="utf-8")):
            file = (source.parent / link).resolve()
            copy = _on_site(file)
            if copy == file or copy.exists():
                continue
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_text(_as_page(file), encoding="utf-8")
            if file.suffix == ".md":
                pending.append(file)


def adapt_page(app: Sphinx, name: str, source: list[str]) -> None:
    page = DOCS / f"{name}.md"
    if page.is_relative_to(COPIES):
        app.env.metadata[name]["orphan"] = True  # it need not be in the sidebar
        if page.name == "CHANGELOG.md":  # it mentions everything, so it would come first in every search
            app.env.metadata[name]["nosearch"] = True
        return
    source[0] = _relinked(source[0], page)
    if name == "index":
        source[0] += _sidebar(source[0])


def _on_site(file: Path) -> Path:
    """Where Sphinx finds the file. A picture or a notebook stays where it is, and so does a broken link."""
    is_outside = file.is_relative_to(REPOSITORY) and not file.is_relative_to(DOCS)
    if not (is_outside and file.is_file() and file.suffix in (".md", *LANGUAGES)):
        return file
    copy = COPIES / file.relative_to(REPOSITORY)
    return copy if file.suffix == ".md" else copy.with_name(f"{file.name}.md")


def _as_page(file: Path) -> str:
    text = file.read_text(encoding="utf-8")
    if file.suffix == ".md":
        return _relinked(text, file)
    return f"# `{file.relative_to(REPOSITORY).as_posix()}`\n\n````{LANGUAGES[file.suffix]}\n{text}\n````\n"


def _relinked(text: str, source: Path) -> str:
    """The text of a Markdown file, with its links as they must be on the site."""

    def on_site(link: re.Match[str]) -> str:
        file = (source.parent / link[0]).resolve()
        if not file.exists():  # Sphinx reports it, unless it is no link but code
            return link[0]
        return Path(os.path.relpath(_on_site(file), _on_site(source).parent)).as_posix()

    return _LINK.sub(on_site, text)


def _sidebar(index: str) -> str:
    """A hidden table of contents for each section of the index."""
    lines = []
    for section in index.split("\n## ")[1:]:
        heading = section.splitlines()[0]
        lines += ["", "```{toctree}", ":hidden:", f":caption: {heading}", ""]
        lines += [f"{title} <{page}>" for title, page in _ITEM.findall(section)]
        lines.append("```")
    return "\n".join(lines)
