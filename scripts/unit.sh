#!/usr/bin/env bash
# Runs the linters, the type checker and the unit tests. It needs no root.
set -euo pipefail
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/env.sh"

scripts/lint.sh &
lint=$!
status=0
# Some tests ask the real kube-proxy for its flags, so they get a network of their own.
unshare --map-root-user --net sh -c 'ip link set lo up && exec vitest run --project=unit' || status=1
wait "$lint" || status=1
exit "$status"
