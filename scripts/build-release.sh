#!/usr/bin/env bash
# Builds each released commit into .tools/release-VERSION, for the tests that upgrade from it.
set -euo pipefail
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/env.sh"

# Usage: build_release VERSION COMMIT
build_release() {
  local folder=$tools/release-$1
  [[ $(cat "$folder/built" 2>/dev/null) == "$2" ]] && return
  git cat-file -e "$2^{commit}" 2>/dev/null ||
    fail "this checkout lacks the released commit $2. Get the whole history: git fetch --unshallow"
  say "Building release $1 into $folder"
  rm -rf "$folder"
  mkdir -p "$folder"
  git archive "$2" | tar -x -C "$folder"
  make --no-print-directory -C "$folder" build
  echo "$2" >"$folder/built"
}

build_release 0.1.0 f7f9a25
build_release 0.2.0 b07e5c3
