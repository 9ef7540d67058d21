/** @module-tag ci */
import { describe, expect, it, onTestFinished } from "vitest";
import { families, ipv4, protocols } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import { FAST_PATH } from "../../lab/network/network.ts";
import type { Node } from "../../lab/network/node.ts";
import { askUntilStopped, carriedWhileAsking } from "./support.ts";

const QUESTIONS = 100;
const VXLAN = "udp dport 8472";
const lab = useLab({ cni: "bridge", agents: { flags: FAST_PATH } });
let nextPort = 9000;

async function open(family = ipv4, protocol: "TCP" | "UDP" = "UDP") {
  const port = nextPort++;
  await lab.podOnB.serve(port);
  return lab.client.open(lab.podOnB.address(family), port, { protocol });
}

async function addRule(node: Node, chain: string, rule: string) {
  await node.nft(`table inet outer { chain outer { ${chain}; ${rule}; }; }`);
  onTestFinished(() => node.nft("delete table inet outer"));
}

/** How many outer packets node-a's stack has sent, and node-b's has received, during the questions. */
async function outerPackets(socket: Awaited<ReturnType<typeof open>>): Promise<number[]> {
  const hooks = [
    [lab.nodeA, "output"],
    [lab.nodeB, "input"],
  ] as const;
  for (const [node, hook] of hooks)
    await node.nft(
      `table inet count { chain count { type filter hook ${hook} priority 0; ${VXLAN} counter; }; }`,
    );
  await carriedWhileAsking(socket, QUESTIONS);
  const lists = await Promise.all(
    hooks.map(([node]) => node.sh("nft list table inet count; nft delete table inet count")),
  );
  return lists.map((list) => Number(/packets (\d+)/.exec(list)?.[1]));
}

describe.each(families.flatMap((family) => protocols.map((protocol) => ({ family, protocol }))))(
  "$family.name $protocol through VXLAN",
  ({ family, protocol }) => {
    it("is wrapped and unwrapped by the cache, with right lengths and checksums", async () => {
      const socket = await open(family, protocol);
      const capture = await lab.router.capture("udp port 8472", "node-a");
      for (const packets of await outerPackets(socket)) expect(packets).toBeLessThan(QUESTIONS / 2);
      const lines = await capture.stop("-v");
      expect(lines.filter((line) => /bad cksum|bad length|truncated/.test(line))).toEqual([]);
      expect(await socket.ask({ size: protocol === "TCP" ? 3_000_000 : 5000 })).toMatchObject({
        backend: "pod-b",
      });
    });

    it.each(["output", "input"])("obeys a rule on the outer packet's %s within a second", async (hook) => {
      const socket = await open(family, protocol);
      await carriedWhileAsking(socket, 30);
      const lastServed = askUntilStopped(socket);
      await addRule(
        hook === "output" ? lab.nodeA : lab.nodeB,
        `type filter hook ${hook} priority 0`,
        `${VXLAN} drop`,
      );
      const changedAt = performance.now();
      expect((await lastServed) - changedAt).toBeLessThan(1000);
    });
  },
);

it("caches no outer header that the stack has translated", async () => {
  await addRule(lab.nodeA, "type nat hook postrouting priority 50", `${VXLAN} masquerade fully-random`);
  const [sent] = await outerPackets(await open());
  expect(sent).toBeGreaterThanOrEqual(QUESTIONS);
});

it("unwraps no packet of another network for a flow's tuple", async () => {
  const socket = await open();
  await carriedWhileAsking(socket, 30);
  await lab.router.nft(
    `table bridge forge { chain forge { type filter hook forward priority 0; iifname node-a ${VXLAN} @th,96,24 set 77; }; }`,
  );
  onTestFinished(() => lab.router.nft("delete table bridge forge"));
  expect(await socket.ask()).toEqual({ error: "timeout" });
});
