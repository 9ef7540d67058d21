#!/usr/bin/env bash
# Usage: boot.sh NAME FOLDER
#
# Turns the caller's network namespace and cgroup into a machine of their own, and runs containerd
# and kubelet there. FOLDER holds their settings, and appears inside as /var/lib/lab.
set -euo pipefail

name=$1 folder=$2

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

# Inherited mounts would still show the machine's devices and root cgroups.
mount_sys() {
  local controllers options
  umount --lazy /sys
  mount -t sysfs sysfs /sys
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

if [[ $$ != 1 ]]; then
  if [[ ! -e /sys/fs/cgroup/memory/tasks ]]; then
    echo "The lab's kubelets need cgroup v1 controllers. Boot with systemd.unified_cgroup_hierarchy=0." >&2
    exit 1
  fi
  join_v1_cgroups
  exec unshare --mount --cgroup --pid --uts --ipc --fork --kill-child --mount-proc "$0" "$@"
fi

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
mount --make-rshared /

cd /var/lib/lab
containerd --config containerd.toml &>containerd.log &
for image in images/*.tar; do
  ctr --connect-timeout 60s --namespace k8s.io images import "$image"
done
kubelet --config kubelet.json --kubeconfig kubeconfig --node-ip "$(<address)" &>kubelet.log &
echo booted
wait -n
tail -n 20 containerd.log kubelet.log
exit 1
