#!/usr/bin/env bash
# Cross-builds the addon and the BPF object for arm64, into build/arm64/. First run: scripts/setup.sh build arm64
set -euo pipefail
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/env.sh"

root=$tools/arm64
libraries=$root/usr/lib/aarch64-linux-gnu
headers="$PWD/node_modules/node-api-headers/include;$PWD/node_modules/node-addon-api"

say "Building the addon and the BPF object for arm64"
cmake -S . -B build/arm64 --log-level=WARNING -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 \
  -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DCMAKE_CXX_FLAGS="-idirafter $root/usr/include" \
  -DCMAKE_JS_INC="$headers" -DLIBBPF="$libraries/libbpf.so.1" -DLIBMNL="$libraries/libmnl.so.0" \
  -DLIBNFTNL="$libraries/libnftnl.so.11"
cmake --build build/arm64 --target fairlead
bpf/compile.sh bpf/fairlead.bpf.c build/arm64/fairlead-arm64.bpf.o -isystem "$root/usr/include/aarch64-linux-gnu"
