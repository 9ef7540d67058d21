#!/usr/bin/env bash
# Usage: bpf/compile.sh [SOURCE OBJECT [CLANG FLAG...]]
#
# Compiles dist/fairlead.bpf.o, for CMakeLists.txt and for npm's `prepare`.
# It goes to dist/, because the npm tarball carries it and node-gyp empties build/.
set -euo pipefail
cd "$(dirname "$0")/.."

source=${1:-bpf/legacy/legacy.bpf.c}
object=${2:-dist/fairlead.bpf.o}
with_dwarf=build/$(basename "$object" .o).debug.o

mkdir -p build dist
# With -target bpf, clang does not look where Debian keeps <asm/types.h>.
"${CLANG:-clang}" -target bpf -mcpu=v3 -O2 -g -Wall -Wextra -Werror -fno-strict-aliasing \
  -I "$(dirname "$source")" "${@:3}" -I bpf/legacy -idirafter "/usr/include/$(uname -m)-linux-gnu" \
  -fdebug-prefix-map="$PWD"=. -fdebug-compilation-dir=. \
  -c "$source" -o "$with_dwarf"
# Drops DWARF and keeps BTF.
"${LLVM_STRIP:-llvm-strip}" -g "$with_dwarf" -o "$object"
