#!/bin/sh
# Usage: fairlead-iptables-legacy [--once] [BPF_ROOT]
#
# Keeps Fairlead's ACCEPT rules in legacy iptables, where the FORWARD or INPUT chain drops by default. The agent does
# the same for iptables-nft, but only the iptables-legacy program can write these tables. The agent notes in its bpffs
# what is to be accepted. With no such notes, as after `fairlead cleanup`, this removes the rules.
set -u
export LC_ALL=C

once=
if [ "${1-}" = --once ]; then
  once=1
  shift
fi
bpf_root=${1-/sys/fs/bpf}
if [ $# -gt 1 ] || [ ! -d "$bpf_root" ]; then
  echo "Usage: fairlead-iptables-legacy [--once] [BPF_ROOT]" >&2
  exit 1
fi

# The same rules as in rules.ts, and in the form that iptables-save prints.
wanted_rules() {
  for note in "$bpf_root"/fairlead/accept-*; do
    case ${note##*/} in
      accept-mark-*)
        mark=$(printf '0x%x/0x%x' "${note##*-}" "${note##*-}")
        echo "-A FAIRLEAD-FORWARD -m mark --mark $mark -j ACCEPT"
        echo "-A FAIRLEAD-FORWARD -m conntrack --ctstate DNAT -m connmark --mark $mark -j ACCEPT"
        echo "-A FAIRLEAD-FORWARD -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT"
        ;;
      accept-port-*) echo "-A FAIRLEAD-INPUT -p tcp -m tcp --dport ${note##*-} -j ACCEPT" ;;
    esac
  done
}

# Reads the wanted rules, a line "saved", and the saved table. Prints the commands that the built-in chain $1 needs.
# placement.ts gives the reasons for the jump's place.
changes_for() {
  awk -v chain="$1" -v ours="FAIRLEAD-$1" '
    $0 == "saved" { saved = 1 }
    $1 == ":" chain { drop_policy = $2 == "DROP" }
    $1 == ":" ours { exists = 1 }
    $1 == "-A" && $2 == ours { if (saved) present = present $0 "\n"; else wanted = wanted $0 "\n" }
    $1 == "-A" && $2 == chain {
      if ($0 == "-A " chain " -j " ours) { jumps++; jump_follows = others; next }
      others++
      sub(/ -m comment --comment ("([^"\\]|\\.)*"|[^ ]+)/, "")
      catch_all = $3 == "-j" && ($4 == "DROP" || $4 == "REJECT")
      if (may_drop) last_drop = others - 1
      may_drop = / -[jg] / && !/ -j (ACCEPT|RETURN|MARK|CONNMARK|LOG|NFLOG|TCPMSS)( |$)/
    }
    END {
      if (may_drop && !catch_all) last_drop = others
      needed = (drop_policy || catch_all) && wanted != ""
      in_place = jumps == 1 && jump_follows >= last_drop && jump_follows <= others - catch_all
      if (needed ? in_place && present == wanted : !exists) exit
      print ":" ours " -"
      while (jumps-- > 0) print "-D " chain " -j " ours
      if (!needed) print "-X " ours
      else if (catch_all) print wanted "-I " chain " " others " -j " ours
      else print wanted "-A " chain " -j " ours
    }'
}

# Takes ip or ip6.
sync_family() {
  # To ask for a table would load it, and some programs choose their backend by that.
  names=/proc/net/$1_tables_names
  [ -e "$names" ] || return 0
  grep -qx filter "$names" || return $(($? - 1))
  saved=$("$1tables-legacy-save" -t filter) || return
  input=$(wanted_rules && printf 'saved\n%s\n' "$saved")
  for chain in FORWARD INPUT; do
    changes=$(printf '%s\n' "$input" | changes_for $chain) || return
    [ -n "$changes" ] || continue
    printf '*filter\n%s\nCOMMIT\n' "$changes" | "$1tables-legacy-restore" --noflush --wait 5 || return
    echo "Updated FAIRLEAD-$chain in $1tables-legacy."
  done
}

trap 'exit 0' TERM INT
while :; do
  status=0
  sync_family ip || status=1
  sync_family ip6 || status=1
  [ -z "$once" ] || exit $status
  # In the background, or a signal would wait for it.
  sleep 1 &
  wait
done
