#!/usr/bin/env bash
# Builds the addon and the BPF object into build/, and the agent into dist/.
set -euo pipefail
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/env.sh"

say "Building the addon and the BPF object"
cmake-js build --log-level warn --parallel "$(nproc)"
say "Building the agent"
node scripts/bundle.js
