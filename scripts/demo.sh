#!/usr/bin/env bash
# Installs the project and runs `sgg demo` with the arguments given.
set -euo pipefail
caller=$PWD
source "$(dirname "$0")/install.sh" ""
cd "$caller"
sgg demo "$@"
