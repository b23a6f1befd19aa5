"""Write the reference pages from the code. It stops at anything that has no description."""

import argparse
from pathlib import Path

from reference import commands, config_keys, parts, python_api

NOTICE = "<!-- Written by scripts/write_reference.py. Edit the code that it describes, and run that again. -->"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="docs/reference")
    folder = parser.parse_args().folder
    pages = {
        "commands": commands.page(),
        "config": config_keys.page(),
        **parts.pages(),
        "api": python_api.page_for_programs(),
        "plug-in-api": python_api.page_for_plugins(),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, (title, *blocks) in pages.items():
        text = "\n\n".join([title, NOTICE, *blocks]) + "\n"
        (folder / f"{name}.md").write_text(text, encoding="utf-8", newline="\n")


if __name__ == "__main__":
    main()
