# Sourced by demo.sh and test.sh: makes .venv if needed, installs the project with the extras in $1, and activates it.
cd "$(dirname "${BASH_SOURCE[0]}")/.."
[ -x .venv/bin/python ] || "${PYTHON:-python3}" -m venv .venv
.venv/bin/python -m pip install --quiet --editable ".${1:-}"
export PATH="$PWD/.venv/bin:$PATH"
