# shellcheck shell=bash
# Sourced by the other scripts: moves to the repository's root and puts the private tools on PATH.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
tools=$PWD/.tools
export PATH=$tools/node/bin:$tools/kubernetes/bin:$tools/helm/bin:$tools/coredns/bin:$tools/actionlint/bin:$tools/etcd/usr/bin:$tools/promtool/usr/bin:$tools/ipvsadm/sbin:$tools/nginx/usr/sbin:$tools/qemu/usr/bin:$PWD/node_modules/.bin:$PATH:/usr/sbin:/sbin

say() { echo "==> $*" >&2; }

fail() {
  echo "error: $*" >&2
  exit 1
}

have() { command -v "$1" >/dev/null; }
