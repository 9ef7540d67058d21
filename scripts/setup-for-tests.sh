#!/usr/bin/env bash
# Usage: scripts/setup-for-tests.sh [FILTER...]
#
# Installs what only some cases tagged ci or long need, if a file that matches has one.
set -euo pipefail
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/env.sh"

mapfile -t files < <(vitest list --filesOnly --project=unit --project=kernel --project=cluster "$@" | sed 's/^\[.*\] //')
((${#files[@]} > 0)) || fail "no file of test/unit, test/kernel or test/cluster matches \"$*\". For test/slow, use make test-full."

if grep -q 'releaseOf' "${files[@]}"; then
  scripts/setup.sh package
  scripts/build-release.sh
fi
if grep -q 'portmap\.ts' "${files[@]}"; then
  scripts/setup.sh plugins
fi
