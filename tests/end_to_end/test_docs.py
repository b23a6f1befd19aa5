"""The docs' links lead somewhere, the references are complete, and no command is left without a test."""

import dataclasses
import re
from pathlib import Path

import pytest
from doc_pages import DOCS, PAGES, assert_has_the_form, blocks, commands_in, run_page
from helpers import REPOSITORY

import maskrcnn_benchmark
from maskrcnn_benchmark import extend
from maskrcnn_benchmark.cli.main import command_parser
from maskrcnn_benchmark.config.loading import find_config
from maskrcnn_benchmark.structures.objects import Objects, Pairs

# What a test cannot do. A data set or a download is no excuse, since a miniature can stand in for it.
EXCUSES = "installs|are the tests|scripts/test.sh runs it|GPU|Label Studio|takes hours|is a benchmark"


def test_every_page_with_commands_has_a_test():
    tests = "".join(path.read_text() for path in Path(__file__).parent.glob("test_*.py"))
    tested = {(DOCS / name).resolve() for name in re.findall(r'run_page\(\s*"(.*?)"', tests)}
    assert {page for page in PAGES if any(block.is_run for block in blocks(page))} == tested


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_block_that_is_not_run_says_why_and_has_real_options(page):
    for block in blocks(page):
        assert block.excuse or block.language not in ("sh", "shell", "console")
        if not block.excuse:
            continue
        assert re.search(EXCUSES, block.excuse), block
        for program, *arguments in commands_in(block.code) if block.language == "bash" else []:
            if program == "sgg":
                command_parser(arguments[0]).parse_intermixed_args(arguments[1:])
        for config in re.findall(r"configs/[\w/]*\.yaml", block.code):
            find_config(config)


def test_an_output_must_have_the_form_that_a_page_shows():
    printed = "Training\n       R@20\nplain  5.25\nSCR   -11.00\n"
    assert_has_the_form("R@20\n...\nSCR 47.10", printed)
    for stale in ("mR@20", "SCR 47.10 3.00", "SCR 47.10\nplain 50.00"):
        with pytest.raises(AssertionError, match="the page shows"):
            assert_has_the_form(stale, printed)


def reference_in(docs):
    return {page.name: page.read_text(encoding="utf-8") for page in (docs / "reference").iterdir()}


def test_the_reference_is_current_and_describes_every_option(tmp_path, monkeypatch):
    """The script fails at whatever has no description."""
    monkeypatch.chdir(tmp_path)
    run_page("../CONTRIBUTING.md")
    assert reference_in(tmp_path / "docs") == reference_in(DOCS), "run scripts/write_reference.py docs/reference"


def test_the_api_reference_has_every_public_name_and_field():
    text = reference_in(DOCS)["api.md"] + reference_in(DOCS)["plug-in-api.md"]
    mentioned = set(re.findall(r"\w+", " ".join(re.findall(r"`.*?`|^### .*", text, re.M))))
    public = {name: getattr(module, name) for module in (maskrcnn_benchmark, extend) for name in module.__all__}
    containers = [value for value in (*public.values(), Objects, Pairs) if dataclasses.is_dataclass(value)]
    fields = {field.name for container in containers for field in dataclasses.fields(container) if field.init}
    assert (public.keys() | fields) - mentioned == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_source_paths(page):
    text = page.read_text(encoding="utf-8")
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
    folders = "modeling|debias|assembly|engine|structures|data|drawing|evaluation|workflows|runs|inference"
    for path in re.findall(rf"`((?:{folders})/(?:[\w/]*\.py|[\w/]*/)?)`", text):
        assert (REPOSITORY / "maskrcnn_benchmark" / path).exists()
