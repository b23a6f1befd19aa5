"""The settings of the manual's site: sphinx-build -W docs build/site"""

import sys
from pathlib import Path

from maskrcnn_benchmark import __version__

sys.path.insert(0, str(Path(__file__).parent))

project = "sgg-scr"
release = __version__
extensions = ["myst_parser", "plain_markdown"]
myst_heading_anchors = 6  # the same anchors as in the repository
smartquotes = False  # it would make a dash of the two hyphens of an option

html_theme = "furo"
html_title = f"{project} {release}"
html_show_copyright = False
html_copy_source = False
