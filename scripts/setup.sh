#!/usr/bin/env bash
# Usage: scripts/setup.sh build|package|lab|lint|unit|cluster|plugins|qemu|kubelet|arm64|bench...
#
# Installs what each named job needs and the machine lacks. Debian packages go to the system,
# everything else to .tools/ and node_modules/.
set -euo pipefail
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/env.sh"

NODE_MAJOR=24
HELM_VERSION=4.2.0
ACTIONLINT_VERSION=1.7.12
COREDNS_VERSION=1.8.4
KUBERNETES_VERSION=1.34.3
KUBERNETES_PROGRAMS=(kube-apiserver kube-controller-manager kube-scheduler kube-proxy kubelet kubectl kubeadm)

as_root() {
  if ((EUID == 0)); then
    "$@"
  else
    have sudo || fail "installing packages needs root, and sudo is not installed. Run this as root."
    sudo --preserve-env=http_proxy,https_proxy,no_proxy "$@"
  fi
}

apt_updated=false
apt_update() {
  $apt_updated || as_root apt-get update -qq
  apt_updated=true
}

# Each argument is PACKAGE, or PACKAGE:PROGRAM where any copy of that program will do.
apt_install() {
  local entry missing=()
  for entry; do
    if [[ $entry == *:* ]]; then
      have "${entry#*:}" || missing+=("${entry%:*}")
    elif have dpkg-query && [[ $(dpkg-query -W -f '${db:Status-Status}' "$entry" 2>/dev/null) != installed ]]; then
      missing+=("$entry")
    fi
  done
  ((${#missing[@]} > 0)) || return 0
  have apt-get || fail "there is no apt-get here. Install the equivalents of these Debian packages: ${missing[*]}"
  say "Installing ${missing[*]}"
  apt_update
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}"
}

# Usage: conda_install PREFIX PACKAGE...
conda_install() {
  local prefix=$1 program
  shift
  for program in micromamba mamba conda; do
    have "$program" || continue
    say "Installing $* from conda-forge into $prefix"
    rm -rf "$prefix"
    "$program" create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "$@" && return
    rm -rf "$prefix"
  done
  return 1
}

fetch() { curl --fail --silent --show-error --location --retry 3 "$@"; }

# Usage: download URL SHA256 FILE
download() {
  say "Downloading $1"
  mkdir -p "$(dirname "$3")"
  fetch --output "$3.part" "$1"
  if ! sha256sum --check --status <<<"$2  $3.part"; then
    rm "$3.part"
    fail "$1 does not match its published checksum. Try again, or put your own copy on PATH."
  fi
  mv "$3.part" "$3"
}

# Usage: architecture NAME_FOR_X86_64
architecture() {
  case $(uname -m) in
    x86_64) echo "$1" ;;
    aarch64) echo arm64 ;;
    *) fail "there is no download for $(uname -m). Put Node.js and the Kubernetes programs on PATH." ;;
  esac
}

# The agent runs on 20.17, but the bundler inside vitest does not.
node_is_usable() {
  have node && have npm &&
    node -e 'const [a, b] = process.versions.node.split(".").map(Number); process.exit(a > 22 || (a === 22 && b >= 12) || (a === 20 && b >= 19) ? 0 : 1)'
}

# Usage: fetch_node PREFIX
fetch_node() {
  conda_install "$1" "nodejs=$NODE_MAJOR" && return
  local base=https://nodejs.org/dist/latest-v$NODE_MAJOR.x arch line sum file
  apt_install curl:curl ca-certificates
  arch=$(architecture x64)
  line=$(fetch "$base/SHASUMS256.txt" | grep -- "-linux-$arch.tar.gz$") ||
    fail "cannot get Node.js from nodejs.org. Unpack Node.js $NODE_MAJOR into $1."
  read -r sum file <<<"$line"
  download "$base/$file" "$sum" "$tools/$file"
  mkdir -p "$1"
  tar -xzf "$tools/$file" -C "$1" --strip-components 1 --no-same-owner
  rm "$tools/$file"
}

install_node() {
  node_is_usable && return
  fetch_node "$tools/node"
  hash -r
}

modules_match_lockfile() {
  node -e '
    const wanted = require("./package-lock.json").packages;
    const found = require("./node_modules/.package-lock.json").packages;
    const met = ([path, { version, optional }]) => !path || (found[path] ? found[path].version === version : optional);
    process.exit(Object.entries(wanted).every(met) ? 0 : 1);
  ' 2>/dev/null
}

install_modules() {
  modules_match_lockfile && return
  say "Installing npm packages"
  # With scripts, npm would build binding.gyp, which is for installs of the packed tarball.
  npm ci --ignore-scripts --no-audit --no-fund
}

# Usage: apt_unpack PACKAGE FOLDER [APT_OPTION...]
apt_unpack() {
  say "Unpacking $1 into $2"
  apt_update
  local scratch
  scratch=$(mktemp -d)
  chmod 755 "$scratch"
  (cd "$scratch" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" "${@:3}" "$1")
  mkdir -p "$tools"
  dpkg-deb --extract "$scratch"/*.deb "$2"
  rm -r "$scratch"
}

# Unpacked, not installed: the package would start an etcd service on the machine.
install_etcd() {
  have etcd && return
  have apt-get || fail "etcd is not on PATH. Install etcd 3.4 or later."
  apt_unpack etcd-server "$tools/etcd"
}

# Unpacked for the same reason.
install_promtool() {
  have promtool && return
  have apt-get || fail "promtool is not on PATH. It comes with Prometheus."
  apt_unpack prometheus "$tools/promtool"
}

# Unpacked for the same reason.
install_nginx() {
  have nginx && return
  have apt-get || fail "nginx is not on PATH. Install it."
  apt_unpack nginx "$tools/nginx"
}

# Unpacked for the same reason.
install_ipvsadm() {
  have ipvsadm && return
  have apt-get || fail "ipvsadm is not on PATH. Install it."
  apt_install libnl-genl-3-200 libpopt0
  apt_unpack ipvsadm "$tools/ipvsadm"
}

# Debian's arm64 libraries and Node.js, to link against and to run under emulation.
install_arm64_root() {
  local folder=$tools/arm64
  [[ -d $folder ]] && return
  say "Unpacking Debian's arm64 libraries and Node.js into $folder"
  as_root rm -rf "$folder.part"
  as_root mmdebstrap --quiet --variant=extract --architectures=arm64 --skip=check/qemu \
    --include=libbpf-dev,libmnl-dev,libnftnl-dev,nodejs bookworm "$folder.part"
  mv "$folder.part" "$folder"
}

# Unpacked, not installed: the package would start a firewall on the machine.
install_firewalld() {
  [[ -d $tools/firewalld ]] && return
  have apt-get || fail "there is no apt-get here. Unpack Debian's firewalld and python3-firewall into $tools/firewalld."
  rm -rf "$tools/firewalld.part"
  apt_unpack python3-firewall "$tools/firewalld.part"
  apt_unpack firewalld "$tools/firewalld.part"
  mv "$tools/firewalld.part" "$tools/firewalld"
}

qemu_is_usable() {
  local version
  version=$(qemu-system-x86_64 --version | awk 'NR == 1 { print $4 }')
  printf '%s\n' 8.1 "$version" | sort --version-sort --check=quiet
}

# Before 8.1, QEMU can go on running code that another CPU has patched, and the guest then panics or freezes.
# Debian 12 has 7.2, so its backport is unpacked. That uses the installed one's libraries and firmware.
install_qemu() {
  qemu_is_usable && return
  have apt-get || fail "the guests need QEMU 8.1 or later. Put one on PATH."
  local scratch options
  scratch=$(mktemp -d)
  mkdir "$scratch/sources" "$scratch/lists"
  echo "deb http://deb.debian.org/debian bookworm-backports main" >"$scratch/sources/backports.list"
  options=(-o Dir::Etc::SourceList=/dev/null -o Dir::Etc::SourceParts="$scratch/sources")
  options+=(-o Dir::State::Lists="$scratch/lists" -o Dir::Cache="$scratch")
  apt-get update -qq --error-on=any -o APT::Sandbox::User="$(id -un)" "${options[@]}" ||
    fail "cannot get QEMU from bookworm-backports. Put QEMU 8.1 or later on PATH."
  apt_unpack qemu-system-x86/bookworm-backports "$tools/qemu" "${options[@]}"
  rm -r "$scratch"
}

# Usage: install_guest_kernel SERIES
# The oldest, since the newest has fixes that users' nodes lack.
# Unpacked, not installed: the package would change what the machine boots.
install_guest_kernel() {
  local folder=$tools/kernels/$1 package=
  [[ $(uname -m) == x86_64 ]] || fail "the Linux $1 guest runs this machine's programs, and is x86-64. Run it on such a machine."
  if [[ ! -d $folder ]]; then
    if have apt-get; then
      apt_update
      package=$(apt-cache search --names-only "^linux-image-${1/./\\.}\\.[0-9]+(-[0-9]+|\\+deb[0-9]+)-amd64\$" | cut -d ' ' -f 1 | sort -V | sed -n 1p)
    fi
    [[ -n $package ]] || fail "apt offers no Linux $1 here. Unpack Debian 12's linux-image package with: dpkg-deb -x FILE $folder"
    mkdir -p "$tools/kernels"
    rm -rf "$folder.part"
    apt_unpack "$package" "$folder.part"
    mv "$folder.part" "$folder"
  fi
  local modules=("$folder"/lib/modules/*)
  [[ -f ${modules[0]}/modules.dep.bin ]] || depmod --basedir "$folder" "${modules[0]##*/}"
}

# Unpacked, not installed: they would start services on the machine, or replace Docker's own copies.
install_node_programs() {
  local package
  for package; do
    [[ -d $tools/$package ]] && continue
    have apt-get || fail "there is no apt-get here. Unpack Debian's $package into $tools/$package."
    apt_unpack "$package" "$tools/$package"
  done
}

install_kubernetes() {
  local program missing=() minor=${KUBERNETES_VERSION%.*} base sum
  for program in "${KUBERNETES_PROGRAMS[@]}"; do
    have "$program" || missing+=("$program")
  done
  ((${#missing[@]} > 0)) || return 0
  conda_install "$tools/kubernetes" kubernetes-{server,node,client}"=$minor" && return

  apt_install curl:curl ca-certificates
  base=https://dl.k8s.io/release/v$KUBERNETES_VERSION/bin/linux/$(architecture amd64)
  for program in "${KUBERNETES_PROGRAMS[@]}"; do
    have "$program" && continue
    sum=$(fetch "$base/$program.sha256") || fail "cannot get $program from dl.k8s.io. Put version $minor of it on PATH."
    download "$base/$program" "$sum" "$tools/kubernetes/bin/$program"
    chmod +x "$tools/kubernetes/bin/$program"
  done
}

# Usage: install_release PROGRAM CONDA_PACKAGE TARBALL_URL CHECKSUMS_URL PATH_IN_TARBALL
install_release() {
  local prefix=$tools/$1 line
  have "$1" && return
  conda_install "$prefix" "$2" && return
  apt_install curl:curl ca-certificates
  line=$(fetch "$4" | grep -F "${3##*/}") || fail "cannot get $4. Put $1 on PATH."
  download "$3" "${line%% *}" "$prefix/release.tar.gz"
  mkdir -p "$prefix/bin"
  tar -xzOf "$prefix/release.tar.gz" "$5" >"$prefix/bin/$1"
  chmod +x "$prefix/bin/$1"
  rm "$prefix/release.tar.gz"
}

install_helm() {
  local arch url
  arch=$(architecture amd64)
  url=https://get.helm.sh/helm-v$HELM_VERSION-linux-$arch.tar.gz
  install_release helm "kubernetes-helm=$HELM_VERSION" "$url" "$url.sha256sum" "linux-$arch/helm"
}

install_coredns() {
  local url
  url=https://github.com/coredns/coredns/releases/download/v$COREDNS_VERSION/coredns_${COREDNS_VERSION}_linux_$(architecture amd64).tgz
  install_release coredns "coredns=$COREDNS_VERSION" "$url" "$url.sha256" coredns
}

install_actionlint() {
  local base=https://github.com/rhysd/actionlint/releases/download/v$ACTIONLINT_VERSION/actionlint_$ACTIONLINT_VERSION
  install_release actionlint "actionlint=$ACTIONLINT_VERSION" \
    "${base}_linux_$(architecture amd64).tar.gz" "${base}_checksums.txt" actionlint
}

packages=()
for job; do
  case $job in
    build)
      packages+=(make:make g++:g++ cmake:cmake pkg-config:pkg-config clang:clang llvm:llvm-strip bpftool:bpftool)
      packages+=(libbpf-dev libmnl-dev libnftnl-dev libelf-dev zlib1g-dev)
      ;;
    package) packages+=(git:git python3:python3) ;;
    lab) packages+=(iproute2:ip nftables:nft iptables:iptables tcpdump:tcpdump ethtool:ethtool util-linux:setpriv mount:mount curl:curl jq:jq python3:python3) ;;
    lint) packages+=(clang-format:clang-format shellcheck:shellcheck) ;;
    unit) packages+=(openssl:openssl iproute2:ip util-linux:unshare) ;;
    plugins) ;;
    cluster) packages+=(openssl:openssl conntrack:conntrack dbus-daemon:dbus-daemon python3-dbus python3-gi python3-nftables gir1.2-glib-2.0) ;;
    qemu) packages+=(qemu-system-x86:qemu-system-x86_64 busybox-static kmod:modprobe wireguard-tools:wg ipset:ipset) ;;
    kubelet) packages+=(buildah:buildah mmdebstrap:mmdebstrap debian-archive-keyring ca-certificates) ;;
    arm64) packages+=(g++-aarch64-linux-gnu qemu-user:qemu-aarch64 mmdebstrap:mmdebstrap debian-archive-keyring) ;;
    bench) packages+=(iperf3:iperf3 wrk:wrk dnsperf:dnsperf) ;;
    *) fail "there is no job named $job. Usage: scripts/setup.sh build|package|lab|lint|unit|cluster|plugins|qemu|kubelet|arm64|bench..." ;;
  esac
done

apt_install "${packages[@]}"
install_node
install_modules
if [[ " $* " == *" cluster "* ]]; then
  install_etcd
  install_firewalld
fi
if [[ " $* " == *" cluster "* || " $* " == *" unit "* ]]; then
  install_kubernetes
  install_helm
  install_promtool
fi
if [[ " $* " == *" lint "* ]]; then
  install_actionlint
fi
if [[ " $* " == *" qemu "* ]]; then
  install_qemu
  install_guest_kernel 6.1
  install_guest_kernel 6.12
  install_ipvsadm
fi
if [[ " $* " == *" arm64 "* ]]; then
  install_arm64_root
fi
if [[ " $* " == *" kubelet "* ]]; then
  install_node_programs containerd runc docker-registry busybox-static
  install_coredns
fi
if [[ " $* " == *" kubelet "* || " $* " == *" plugins "* ]]; then
  install_node_programs containernetworking-plugins
fi
if [[ " $* " == *" bench "* ]]; then
  install_nginx
  install_coredns
fi
# The Node.js of the image, whatever the machine has.
if [[ " $* " == *" kubelet "* || " $* " == *" bench "* ]]; then
  [[ -x $tools/image-node/bin/node ]] || fetch_node "$tools/image-node"
fi
