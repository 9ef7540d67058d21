#!/usr/bin/env bash
# Usage: scripts/lab-images.sh [kubeadm]
#
# Builds the images that the lab's kubelets run, as archives in .tools/images/. The lab has no
# network, so this runs before it. No image registry is needed: the Dockerfile gets a stand-in for
# node:24-bookworm-slim, made of Debian's packages and the Node.js that scripts/setup.sh fetched.
set -euo pipefail
self=$(realpath "$0")
# shellcheck source=scripts/env.sh
source "$(dirname "$0")/env.sh"

# In a mount namespace, so that an interrupted build leaves no mount behind.
if [[ ${1-} != --entered ]]; then
  ((EUID == 0)) || exec sudo --preserve-env=http_proxy,https_proxy,no_proxy unshare --mount "$self" --entered "$@"
  exec unshare --mount "$self" --entered "$@"
fi

images=$tools/images
base=localhost/node-base:24
mkdir -p "$images"

buildah() { command buildah --root "$images/store" --runroot "$images/run" --storage-driver overlay "$@"; }

make_base() {
  say "Making a Debian 12 base image with Node.js"
  local container root
  container=$(buildah from scratch)
  root=$(buildah mount "$container")
  mmdebstrap --quiet --variant=minbase \
    --dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/man/*' \
    --dpkgopt='path-exclude=/usr/share/locale/*' --dpkgopt=force-unsafe-io \
    --aptopt='DPkg::Post-Invoke { "rm -f /var/cache/apt/archives/*.deb /var/cache/apt/*.bin"; }' \
    bookworm "$root"
  mkdir -p "$root/opt/node"
  tar -C "$tools/image-node" -c --exclude=./include --exclude=./share --exclude='*.a' . | tar -C "$root/opt/node" -x
  ln -s /opt/node/bin/{node,npm,npx} "$root/usr/local/bin/"
  # npm has to trust what this machine trusts, or it fails behind a proxy that inspects TLS.
  cp /etc/ssl/certs/ca-certificates.crt "$root/opt/node/ca.crt"
  buildah config --env npm_config_cafile=/opt/node/ca.crt \
    --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$container"
  buildah commit --quiet --rm "$container" "$base" >/dev/null
}

# Usage: build NAME [BUILDAH ARGUMENT...]
build() {
  local name=$1 image=localhost/$1:lab id
  shift
  say "Building $image"
  buildah bud --layers --pull-never --isolation chroot --tag "$image" "$@" >"$images/$name.log" 2>&1 ||
    fail "the build of $image failed: $(tail -n 30 "$images/$name.log")"
  id=$(buildah images --quiet --no-trunc "$image")
  [[ -f $images/$name.tar && $(cat "$images/$name.id" 2>/dev/null) == "$id" ]] && return
  rm -f "$images/$name".{tar,id}
  buildah push --quiet "$image" "docker-archive:$images/$name.tar:$image"
  echo "$id" >"$images/$name.id"
}

buildah inspect --type image "$base" &>/dev/null || make_base
build fairlead --build-arg "BUILD_IMAGE=$base" --build-arg "RUNTIME_IMAGE=$base" .

context=$(mktemp -d)
trap 'rm -r "$context"' EXIT
cp -p "$tools"/{busybox-static/bin/busybox,docker-registry/usr/bin/docker-registry} test/lab/kubelet/workload/* "$context"
for name in pause pulled workload; do
  build "$name" --build-arg "BASE=$base" --target "$name" "$context"
done

# Only the long cases need the rest.
[[ ${2-} == kubeadm ]] || exit 0
[[ -f $tools/release-0.2.0/built ]] || fail "the release is not built. Run scripts/build-release.sh."
mkdir -p "$context"/{programs,release/build/Release}
for program in kube-apiserver kube-controller-manager kube-scheduler kube-proxy etcd coredns; do
  have "$program" || fail "$program is missing. Run: scripts/setup.sh cluster kubelet"
  cp -p "$(command -v "$program")" "$context/programs"
done
cp -a "$tools"/release-0.2.0/{package.json,dist} "$context/release"
cp -p "$tools/release-0.2.0/build/Release/fairlead.node" "$context/release/build/Release"
for name in kubernetes release; do
  build "$name" --build-arg "BASE=$base" --target "$name" --file test/lab/kubeadm/Dockerfile "$context"
done
