#!/usr/bin/env bash
# Usage: kubelet-node.sh NAME FOLDER GATEWAY SHELL_PORT
#
# Makes the guest a node of the lab, by way of what a CI runner has: a privileged container, whose
# cgroup has processes of its own and delegates nothing.
set -euo pipefail

name=$1 folder=$2 gateway=$3 port=$4

if ! grep -qw fairlead.guest /proc/cmdline; then
  echo "This changes the root cgroup, so it runs only in the guest." >&2
  exit 1
fi

case ${5-} in
  "")
    modprobe virtio_net
    # The lab will hide /run.
    cp -a "$folder" /node
    sed 's/[^ ]\+/+&/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
    mkdir /sys/fs/cgroup/container
    echo $$ >/sys/fs/cgroup/container/cgroup.procs
    exec unshare --cgroup --mount "$0" "$@" in-container
    ;;
  in-container)
    umount /sys/fs/cgroup
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    exec scripts/in-lab.sh "$0" "${@:1:4}" in-lab 4</proc/self/ns/net
    ;;
esac

nsenter --net=/proc/self/fd/4 ip link set eth0 netns 1
exec 4<&-
ip link set eth0 up
ip address add "$(</node/address)/24" dev eth0
ip route add default via "$gateway"
echo 1 >/proc/sys/net/ipv4/ip_forward

export NODE_CGROUP=$LAB_CGROUP/$name
mkdir -p "$NODE_CGROUP/system"
test/lab/kubelet/boot.sh "$name" /node "$NODE_CGROUP" &
BOOT_PID=$! busybox nc -ll -p "$port" -e /bin/sh &
wait -n
