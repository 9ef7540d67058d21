#!/usr/bin/env bash
# Fills .tools/npm-cache with what test/slow/package.test.ts installs, since the lab has no network.
set -euo pipefail
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/env.sh"

cache=$tools/npm-cache
stamp=$({ cat package.json package-lock.json && npm --version; } | sha256sum)
[[ $(cat "$cache/stamp" 2>/dev/null) != "$stamp" ]] || exit 0

say "Filling $cache"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
options=(--cache "$cache" --prefer-offline --ignore-scripts --no-audit --no-fund --loglevel error)
rm -rf "$cache"
mkdir "$scratch/clone" "$scratch/user"

# A clone installs what the lockfile names.
cp package.json package-lock.json "$scratch/clone"
(cd "$scratch/clone" && npm ci --include=dev "${options[@]}")
# A user gets the newest versions that package.json allows.
node -p 'JSON.stringify({ dependencies: require("./package.json").dependencies })' >"$scratch/user/package.json"
(cd "$scratch/user" && npm install "${options[@]}")

# Entries are keyed by URL, and the tests run as root, whose registry may be another.
npm config get registry >"$cache/registry"
echo "$stamp" >"$cache/stamp"
