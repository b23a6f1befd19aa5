#!/usr/bin/env bash
# Installs the project, then runs all checks, or with --quick only ruff and the unit tests.
# Other arguments go to pytest.
set -euo pipefail
source "$(dirname "$0")/install.sh" "[dev]"
ruff check .
ruff format --check .
if [ "${1:-}" = --quick ]; then
  shift
  exec pytest --numprocesses 2 --dist loadgroup tests/unit "$@"
fi
mypy
lint-imports
sphinx-build -W --fresh-env --quiet docs build/site
pytest --numprocesses 2 --dist loadgroup "$@"
