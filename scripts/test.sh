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
mypy &
type_check=$!
lint-imports
sphinx-build -W --fresh-env --quiet docs build/site
wait "$type_check"
# On Linux, keep freed memory and use large pages. Otherwise the tests spend minutes on page faults.
export GLIBC_TUNABLES=glibc.malloc.hugetlb=1:glibc.malloc.mmap_threshold=33554432:glibc.malloc.top_pad=67108864
# Three workers keep two cores busy, since tests wait for the disk and for other processes.
pytest --numprocesses 3 --dist loadgroup "$@"
