#!/usr/bin/env bash
# Usage: scripts/lint.sh [--fix]
#
# Checks lint, format and types. With --fix, first rewrites what the formatters can.
set -euo pipefail
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/env.sh"

mapfile -t c_files < <(find bench bpf native test -type f -regex '.*\.\(c\|cc\|cpp\|h\|hpp\)')

if [[ ${1-} == --fix ]]; then
  biome check --write
  clang-format -i "${c_files[@]}"
fi

say "Checking lint, format and types"
status=0
biome check --error-on-warnings || status=1
tsc --noEmit --project test || status=1
clang-format --dry-run -Werror "${c_files[@]}" || status=1
shellcheck scripts/*.sh bpf/compile.sh src/datapath/iptables/legacy.sh .ci/run test/lab/kubelet/boot.sh test/slow/guest/{init,kubelet-node.sh} || status=1
actionlint .github/workflows/*.yaml || status=1
exit "$status"
