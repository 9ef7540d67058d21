#!/usr/bin/env bash
# Usage: scripts/in-lab.sh COMMAND [ARGUMENT...]
#
# Runs a command as root in its own network, mount and PID namespaces and its own cgroup, which
# it finds at $LAB_CGROUP. When the command ends, the kernel takes every process, link, mount and
# pin with it. Only the cgroup folders are left for this script to remove.
set -euo pipefail

self=$(realpath "${BASH_SOURCE[0]}")

fail() {
  echo "in-lab.sh: $*" >&2
  exit 1
}

# Runs as the first process of the new namespaces.
enter() {
  local cgroup=$1 target
  shift
  exec 3<"$cgroup"
  mount -t tmpfs -o mode=755 lab /run
  mkdir -p /run/netns /run/lab/cgroup
  export LAB_CGROUP=/run/lab/cgroup
  mount --no-canonicalize --bind /proc/self/fd/3 "$LAB_CGROUP"
  exec 3<&-
  echo $$ >"$LAB_CGROUP/cgroup.procs"

  # An agent that looks for a cgroup2 or a bpffs by itself must not find the machine's.
  while read -r target; do
    [[ $target == /run/* ]] || umount --lazy "$target"
  done < <(findmnt --list --noheadings --types cgroup2,bpf --output TARGET | tac)

  ip link set lo up
  # No exec: the first process has to reap orphans, and would not die of a signal.
  "$@"
}

# shellcheck disable=SC2317 # Called by the EXIT trap.
remove_cgroups() {
  for _ in {1..100}; do
    # In a trap, a bare return would give the failed command's status, and end the clean-up.
    find "$1" -depth -type d -delete 2>/dev/null && return 0
    sleep 0.05
  done
  echo "in-lab.sh: $1 is still in use. Remove it with rmdir." >&2
}

# shellcheck disable=SC2317 # Called by the EXIT trap.
finish() {
  trap '' INT TERM HUP
  if [[ -n $child ]]; then
    kill -KILL "$child" 2>/dev/null || true
    wait "$child" 2>/dev/null || true
  fi
  remove_cgroups "$cgroup"
  # A lab with kubelets makes cgroups of the same name in each v1 hierarchy.
  local id controllers path
  while IFS=: read -r id controllers path; do
    path=/sys/fs/cgroup/${controllers#name=}$path/${cgroup##*/}
    [[ $id == 0 || ! -d $path ]] || remove_cgroups "$path"
  done </proc/self/cgroup
}

delegates_controllers() { grep -qw memory "$1/cgroup.subtree_control"; }

# A cgroup with processes of its own cannot delegate controllers, so a container's move one level down.
delegate_in_container() {
  local pid
  mkdir -p "$1/init"
  for _ in {1..20}; do
    while read -r pid; do
      echo "$pid" 2>/dev/null >"$1/init/cgroup.procs" || true
    done <"$1/cgroup.procs"
    sed 's/[^ ]\+/+&/g' "$1/cgroup.controllers" 2>/dev/null >"$1/cgroup.subtree_control" && return
  done
  echo "in-lab.sh: this container's cgroup cannot delegate its controllers, so no kubelet will start." >&2
}

if [[ ${1-} == --entered ]]; then
  [[ $$ == 1 ]] || fail "--entered is for this script's own use."
  shift
  enter "$@"
  exit
fi

(($# > 0)) || fail "no command given. Usage: scripts/in-lab.sh COMMAND [ARGUMENT...]"
export PATH=$PATH:/usr/sbin:/sbin
if ((EUID != 0)); then
  command -v sudo >/dev/null || fail "the lab needs root, and sudo is not installed. Run this as root."
  mapfile -t kept < <(env | grep -E '^(PATH|CI|NO_COLOR|LAB_[A-Z_]+)=')
  exec sudo env "${kept[@]}" "$self" "$@"
fi

top=$(awk '$3 == "cgroup2" { print $2; exit }' /proc/mounts)
[[ -n $top ]] || fail "no cgroup2 is mounted. Mount one: mount -t cgroup2 none /sys/fs/cgroup"
# Stay below the caller's cgroup, so that its limits still hold.
parent=$top$(sed -n 's/^0:://p' /proc/self/cgroup)
[[ -d $parent ]] || parent=$top

# On pure cgroup v2 a kubelet needs controllers, which the caller's own cgroup cannot delegate.
if grep -qw memory "$top/cgroup.controllers"; then
  # The machine's root cgroup has no cgroup.type, and is never changed.
  if [[ -e $top/cgroup.type ]] && ! delegates_controllers "$top"; then
    delegate_in_container "$top"
  fi
  if delegates_controllers "$top"; then
    until delegates_controllers "$parent"; do parent=${parent%/*}; done
  fi
fi

# Loading it would start filtering on the machine's own bridges, which is for its owner to decide.
[[ -d /proc/sys/net/bridge ]] ||
  echo "in-lab.sh: br_netfilter is not loaded, so the lab's bridges skip netfilter. To test with it: modprobe br_netfilter" >&2

child=
cgroup=$(mktemp -d "${parent%/}/fairlead-lab.XXXXXX") || fail "cannot make a cgroup in $parent. Use a machine or a privileged container."
trap finish EXIT
trap 'exit 129' HUP
trap 'exit 130' INT
trap 'exit 143' TERM

# In the background, because bash runs no trap while it waits for a foreground command.
env --default-signal=INT,QUIT setpriv --pdeathsig KILL \
  unshare --net --mount --pid --fork --kill-child --mount-proc \
  "$self" --entered "$cgroup" "$@" <&0 &
child=$!
status=0
wait "$child" || status=$?
child=
exit "$status"
