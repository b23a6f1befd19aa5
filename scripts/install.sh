# Sourced by demo.sh and test.sh: makes .venv if needed, installs the project with the extras in $1, and activates it.
cd "$(dirname "${BASH_SOURCE[0]}")/.."
[ -x .venv/bin/python ] || "${PYTHON:-python3}" -m venv .venv
.venv/bin/python -m pip install --quiet --no-compile --editable ".${1:-}"
# pip would compile on one core. Like pip, we pass over the libraries' files that are meant for another Python.
.venv/bin/python -m compileall -qq -j 0 .venv/lib maskrcnn_benchmark 2>/dev/null || true
export PATH="$PWD/.venv/bin:$PATH"
