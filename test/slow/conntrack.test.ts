/** conntrack's size belongs to the whole machine, so this runs in the guest, fresh from its boot. */
import { expect, it } from "vitest";
import { fairlead } from "../lab/agent.ts";
import { render } from "../lab/chart.ts";
import { slowdown } from "../lab/wait.ts";
import { runInGuest } from "./guest/machine.ts";

const LIMIT_MS = 400_000 * slowdown;

const SCRIPT = `
  cd /proc/sys/net/netfilter
  holds() { test "$(cat "nf_conntrack_$1")" = "$2"; }
  test ! -e nf_conntrack_max
  "$@"
  holds max 262144
  holds tcp_timeout_established 86400
  holds tcp_timeout_close_wait 3600
  test -z "$(nft list tables)"

  "$@" --conntrack-max-per-core=131072 --conntrack-tcp-timeout-close-wait=2m
  holds max 524288
  holds buckets 131072
  holds tcp_timeout_close_wait 120

  echo 5000 >nf_conntrack_tcp_timeout_established
  "$@" --conntrack-min=1000 --conntrack-max-per-core=1
  holds max 524288
  holds buckets 131072
  holds tcp_timeout_established 5000`;

it("gives a node that has booted kube-proxy's settings or the user's, and never a lower size", {
  tags: ["long"],
  timeout: LIMIT_MS + 60_000,
}, async () => {
  const { init } = await render();
  expect(init.command?.join("\n")).toContain('exec fairlead --init-only "$@"');
  const command = ["sh", "-exc", SCRIPT, "-", ...fairlead, "--init-only", ...(init.args ?? [])];
  expect(await runInGuest("6.1", command, LIMIT_MS)).toBe(0);
});
