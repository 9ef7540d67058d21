#!/usr/bin/env bash
# Usage: scripts/test.sh [VITEST ARGUMENT...]
#
# Runs vitest in the lab, on what was last built.
set -euo pipefail
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/env.sh"

exec scripts/in-lab.sh vitest run "$@"
