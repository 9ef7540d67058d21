#!/usr/bin/env bash
# Usage: scripts/bench.sh [--only PART,...] [--sizes SERVICES,...] [--proxies NAME,...] [--rounds FACTOR] [--save]
#
# Runs the benchmark in the lab, on what was last built and with the Node.js of the image.
set -euo pipefail
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/env.sh"

[[ -x $tools/image-node/bin/node ]] || fail "the image's Node.js is not in .tools. Run scripts/setup.sh bench."
export PATH=$tools/image-node/bin:$PATH
exec scripts/in-lab.sh node --import tsx bench/main.ts "$@"
