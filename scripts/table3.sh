#!/usr/bin/env bash
# Table 3 of the paper. See table.sh for the options.
exec bash "$(dirname "$0")/table.sh" 3 "$@"
