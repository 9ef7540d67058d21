#!/usr/bin/env bash
# Usage: scripts/npm-hook.sh prepare|install
#
# npm runs `prepare` in a checkout, to make what the tarball carries, and `install` on the user's
# machine, to build the addon. Neither installs a system package: each names all that are missing.
set -euo pipefail
cd "$(dirname "$0")/.."

fail() {
  echo "fairlead: $*" >&2
  exit 1
}

have() { command -v "$1" >/dev/null; }

# CXX may be several words, as in "ccache g++".
read -ra cxx <<<"${CXX:-g++}"
missing=()

# Usage: need_header HEADER PACKAGE COMPILER...
need_header() {
  # With no compiler to ask, name the package anyway, so that one command is enough.
  "${@:3}" -E -x c -include "$1" /dev/null &>/dev/null || missing+=("$2")
}

report_missing() {
  ((${#missing[@]} == 0)) ||
    fail "$1 needs system packages that are missing. On Debian, run: apt-get install ${missing[*]}"
}

prepare() {
  have "${CLANG:-clang}" || missing+=(clang)
  have "${LLVM_STRIP:-llvm-strip}" || missing+=(llvm)
  local compiler=("${cxx[@]}")
  have "${compiler[0]}" || compiler=("${CLANG:-clang}")
  need_header bpf/libbpf.h libbpf-dev "${compiler[@]}"
  report_missing "compiling the BPF object from source"
  [[ -x node_modules/.bin/esbuild ]] ||
    fail "esbuild is not installed. In a checkout, run: npm ci --ignore-scripts." \
      "For a global install from git, run npm pack on the URL and install the tarball."

  bash bpf/compile.sh
  node scripts/bundle.js
}

install() {
  have "${cxx[0]}" || missing+=(g++)
  have "${MAKE:-make}" || missing+=(make)
  have "${npm_config_python:-${PYTHON:-python3}}" || have python || missing+=(python3)
  need_header bpf/libbpf.h libbpf-dev "${cxx[@]}"
  need_header libmnl/libmnl.h libmnl-dev "${cxx[@]}"
  need_header libnftnl/set.h libnftnl-dev "${cxx[@]}"
  report_missing "building the addon"

  # node-gyp would download the headers, though most builds of Node.js come with them.
  local prefix options=()
  prefix=$(node -p 'path.resolve(process.execPath, "../..")')
  if [[ -z ${npm_config_nodedir-} && -f $prefix/include/node/common.gypi ]]; then
    options+=("--nodedir=$prefix")
  fi
  node-gyp rebuild "${options[@]}"
}

# For a git URL, npm first runs `npm install` in a scratch clone, only to get the development
# dependencies. It runs both hooks again afterwards, so building now would double the time.
if [[ -n ${_PACOTE_NO_PREPARE_-} && ${npm_config_local_prefix-} -ef . ]]; then
  exit 0
fi

case ${1-} in
  prepare) prepare ;;
  install) install ;;
  *) fail "usage: scripts/npm-hook.sh prepare|install" ;;
esac
