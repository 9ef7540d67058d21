#!/usr/bin/env bash
# Writes the files that scripts/reference.ts makes from the code.
set -euo pipefail
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/env.sh"

exec tsx scripts/reference.ts
