#!/usr/bin/env bash
# Usage: boot.sh NAME FOLDER CGROUP
#
# Turns the caller's network namespace and CGROUP, which is below $LAB_CGROUP, into a machine of their
# own, and runs containerd and kubelet there. FOLDER holds their settings, and appears inside as
# /var/lib/lab. The node's own processes belong in CGROUP/system.
set -euo pipefail

name=$1 folder=$2 root=$3

is_hybrid() { grep -q '^[1-9][0-9]*:[^:]*memory' /proc/self/cgroup; }

# Prints the controllers of each cgroup v1 hierarchy.
hierarchies() { awk -F: '$1 != 0 { print $2 }' /proc/self/cgroup; }

# The lab's cgroup is in cgroup2 only. Its namesakes here are removed by scripts/in-lab.sh.
join_v1_cgroups() {
  local controllers lab cgroup step file
  lab=$(sed -n 's|^0::.*/||p' /proc/1/cgroup)
  for controllers in $(hierarchies); do
    cgroup=/sys/fs/cgroup/${controllers#name=}$(awk -F: -v c="$controllers" '$2 == c { print $3 }' /proc/self/cgroup)
    for step in "$lab" "$name"; do
      cgroup+=/$step
      mkdir -p "$cgroup"
      for file in cpuset.cpus cpuset.mems; do
        [[ ! -e $cgroup/$file ]] || cat "$cgroup/../$file" >"$cgroup/$file"
      done
    done
    echo $$ >"$cgroup/cgroup.procs"
  done
}

# Usage: delegate CGROUP
# Only a cgroup with no process of its own can delegate its controllers.
delegate() {
  local pid
  mkdir -p "$1/system"
  for _ in {1..20}; do
    while read -r pid; do
      echo "$pid" 2>/dev/null >"$1/system/cgroup.procs" || true
    done <"$1/cgroup.procs"
    sed 's/[^ ]\+/+&/g' "$1/cgroup.controllers" 2>/dev/null >"$1/cgroup.subtree_control" && return
  done
  echo "The cgroup $1 cannot delegate its controllers." >&2
  exit 1
}

# Usage: delegate_down_to CGROUP
delegate_down_to() {
  [[ $1 == "$LAB_CGROUP" ]] || delegate_down_to "${1%/*}"
  delegate "$1"
}

# Inherited mounts would still show the machine's devices and root cgroups.
mount_sys() {
  local controllers options
  umount --lazy /sys
  mount -t sysfs sysfs /sys
  if ! is_hybrid; then
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    return
  fi
  mount -t tmpfs -o mode=755 tmpfs /sys/fs/cgroup
  for controllers in $(hierarchies); do
    options=$controllers
    [[ $controllers != name=* ]] || options=none,$controllers
    mkdir "/sys/fs/cgroup/${controllers#name=}"
    mount -t cgroup -o "$options" cgroup "/sys/fs/cgroup/${controllers#name=}"
  done
  mkdir /sys/fs/cgroup/unified
  mount -t cgroup2 cgroup2 /sys/fs/cgroup/unified
}

# These belong to the whole machine. kubelet writes each one that does not hold what it wants.
cover_sysctls() {
  local setting file
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=$(mktemp -p /run)
    echo "${setting#*=}" >"$file"
    mount --bind "$file" "/proc/sys/${setting%=*}"
  done
}

# kubeadm writes to these, and so does kubelet for a hostPath that is missing.
cover_system_folders() {
  local top
  for top in etc usr; do
    mkdir -p "/var/lib/overlays/$top"/{upper,work}
    mount -t overlay -o "lowerdir=/$top,upperdir=/var/lib/overlays/$top/upper,workdir=/var/lib/overlays/$top/work" overlay "/$top"
  done
  rm -rf /etc/kubernetes /usr/sbin/modprobe /usr/bin/systemctl
  mkdir -p /etc/cni/net.d /etc/kubernetes/manifests
  mount --bind /var/lib/lab/cni /etc/cni/net.d
}

# What kubeadm's unit for systemd does: kubelet fails until kubeadm has written its settings.
keep_kubelet_running() {
  local flags
  while sleep 1; do
    [[ -e /var/lib/kubelet/config.yaml && -e /var/lib/kubelet/kubeadm-flags.env ]] || continue
    read -ra flags < <(cut -d '"' -f 2 /var/lib/kubelet/kubeadm-flags.env)
    kubelet --config /var/lib/kubelet/config.yaml --kubeconfig /etc/kubernetes/kubelet.conf \
      --bootstrap-kubeconfig /etc/kubernetes/bootstrap-kubelet.conf "${flags[@]}" || true
  done
}

case ${4-} in
  "")
    [[ $root == "$LAB_CGROUP"/* ]] || { echo "$root is not below the lab's cgroup." >&2 && exit 1; }
    if is_hybrid; then
      join_v1_cgroups
    elif grep -qw memory "$LAB_CGROUP/cgroup.controllers"; then
      delegate_down_to "${root%/*}"
    else
      echo "No cgroup above the lab's delegates the memory controller, which kubelet needs." >&2
      exit 1
    fi
    # A cgroup namespace has its root where its first process is.
    echo $$ >"$root/cgroup.procs"
    exec unshare --cgroup "$0" "$@" in-cgroup
    ;;
  in-cgroup)
    is_hybrid || delegate "$root"
    echo $$ >"$root/system/cgroup.procs"
    exec unshare --mount --pid --uts --ipc --fork --kill-child --mount-proc "$0" "${@:1:3}" in-node
    ;;
esac

hostname "$name"
mount -t tmpfs -o mode=755 tmpfs /var/lib
mount -t tmpfs -o mode=755 tmpfs /var/log
mkdir /var/lib/lab
mount --bind "$folder" /var/lib/lab
umount --lazy /run
mount -t tmpfs -o mode=755 tmpfs /run
mount_sys
[[ ! -e /var/lib/lab/has-bpffs ]] || mount -t bpf bpf /sys/fs/bpf
cover_sysctls
cover_system_folders
mount --make-rshared /

cd /var/lib/lab
containerd --config containerd.toml &>containerd.log &
for image in images/*.tar; do
  ctr --connect-timeout 60s --namespace k8s.io images import "$image"
done
if [[ -e kubelet.json ]]; then
  kubelet --config kubelet.json --kubeconfig kubeconfig --node-ip "$(<address)" &>kubelet.log &
else
  keep_kubelet_running &>kubelet.log &
fi
echo booted
wait -n
tail -n 20 containerd.log kubelet.log
exit 1
