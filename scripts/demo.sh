#!/usr/bin/env bash
# Usage: scripts/demo.sh [--cni bridge|routed] [--shell-on HOST]
#
# Runs the demo in the lab, on what was last built.
set -euo pipefail
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/env.sh"

exec scripts/in-lab.sh node --import tsx scripts/demo/main.ts "$@"
