#!/bin/sh
# Generates ./configure in a clone. A release tarball already has it.
set -eu
cd "$(dirname "$0")"
autoreconf --install
