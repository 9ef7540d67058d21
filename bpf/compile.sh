#!/usr/bin/env bash
# Usage: bpf/compile.sh [SOURCE OBJECT [CLANG FLAG...]]
#
# With no arguments it compiles the agent's objects, for npm's `prepare`.
# They go to dist/, because the npm tarball carries them and node-gyp empties build/.
set -euo pipefail
cd "$(dirname "$0")/.."

if (($# == 0)); then
  bash bpf/compile.sh bpf/fairlead.bpf.c dist/fairlead.bpf.o
  bash bpf/compile.sh bpf/features/cache/cache.bpf.c dist/cache.bpf.o
  exec bash bpf/compile.sh bpf/features/keep/keep.bpf.c dist/keep.bpf.o
fi
source=$1
object=$2
with_dwarf=build/$(basename "$object" .o).debug.o

mkdir -p build dist
# With -target bpf, clang does not look where Debian keeps <asm/types.h>.
"${CLANG:-clang}" -target bpf -mcpu=v3 -O2 -g -Wall -Wextra -Werror -fno-strict-aliasing \
  -I "$(dirname "$source")" "${@:3}" -I bpf -idirafter "/usr/include/$(uname -m)-linux-gnu" \
  -fdebug-prefix-map="$PWD"=. -fdebug-compilation-dir=. \
  -c "$source" -o "$with_dwarf"
# Drops DWARF and keeps BTF.
"${LLVM_STRIP:-llvm-strip}" -g "$with_dwarf" -o "$object"
