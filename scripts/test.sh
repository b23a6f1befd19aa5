#!/usr/bin/env bash
# Installs the project, then runs all checks. Arguments go to pytest.
set -euo pipefail
source "$(dirname "$0")/install.sh" "[dev]"
ruff check .
ruff format --check .
mypy
lint-imports
pytest --numprocesses 2 --dist loadgroup "$@"
