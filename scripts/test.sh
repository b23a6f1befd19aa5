#!/usr/bin/env bash
# Installs the project, then runs all checks, or with --quick only ruff and the unit tests.
# Other arguments go to pytest.
set -euo pipefail
source "$(dirname "$0")/install.sh" "[dev]"
ruff check .
ruff format --check .
if command -v npx >/dev/null; then
  npx --yes @biomejs/biome@2.6.12 ci --error-on-warnings
else
  echo "No Node.js: the report's script and styles are not linted"
fi
if [ "${1:-}" = --quick ]; then
  shift
  exec pytest --numprocesses 2 --dist loadgroup tests/unit "$@"
fi
# These run beside the tests, mostly while a test waits for the disk or for another process.
nice bash -ec "mypy; lint-imports; sphinx-build -W --fresh-env --quiet docs build/site" &
other_checks=$!
# On Linux, keep freed memory and use large pages. The full-size models' tests then have far fewer page faults.
export GLIBC_TUNABLES=glibc.malloc.hugetlb=1:glibc.malloc.mmap_threshold=33554432:glibc.malloc.top_pad=67108864
status=0
pytest --numprocesses 2 --dist loadgroup "$@" || status=$?
if ! wait "$other_checks"; then
  echo "mypy, lint-imports or sphinx-build failed. Its message is among the tests' output above"
  exit 1
fi
exit "$status"
