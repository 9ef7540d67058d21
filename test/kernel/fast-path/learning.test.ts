/**
 * The cache learns only what the stack did to that same packet.
 * @module-tag ci
 */
import { expect, it, onTestFinished } from "vitest";
import { ipv4 } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import { FAST_PATH } from "../../lab/network/network.ts";
import { addRules } from "../sharing/support.ts";
import { carriedWhileAsking } from "./support.ts";

const lab = useLab({ cni: "routed", agents: { flags: FAST_PATH } });

/** Unconnected and with IP_PMTUDISC_DO, as a QUIC server's, so that every datagram has the IP id 0. */
const SOCKET = `
import socket, sys
out = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
out.setsockopt(0, 10, 2)`;

it("does not take a packet that has waited for the one that has its stamp by now", async () => {
  const { nodeA, podOnA, podOnB, client } = lab;
  const server = await podOnA.serve(9000, { protocol: "UDP", silent: true });
  await addRules(
    nodeA,
    "ip deny",
    "chain deny { type filter hook forward priority -10; udp dport 20000-29999 drop; }",
  );
  await client.dial(podOnB.address(ipv4), 1);
  // The first datagrams wait for the pod's MAC address, while other flows use up all stamps.
  await podOnA.sysctl({ "ipv4/conf/all/arp_ignore": 8 });
  onTestFinished(() => podOnA.sysctl({ "ipv4/conf/all/arp_ignore": 0 }));
  await nodeA.ip(`neighbour flush dev ${podOnA.veth}`);
  const resolve = `neighbour replace ${podOnA.address(ipv4)} lladdr ${podOnA.mac} dev ${podOnA.veth} nud reachable`;
  const script = `${SOCKET}
import subprocess
def denied(times):
    for port in range(20000, 25000):
        for _ in range(times): out.sendto(b"denied", ("${podOnB.address(ipv4)}", port))
for _ in range(8): out.sendto(b"wanted", ("${podOnA.address(ipv4)}", 9000))
denied(4)
subprocess.run("nsenter --net=/run/netns/${nodeA.namespace} ip ${resolve}".split(), check=True)
denied(1)`;
  await client.run("python3", "-c", script);
  expect(new Set((await server.received()).map(({ text }) => text))).toEqual(new Set(["wanted"]));
});

it("leaves a flow with a helper to the stack, though a later rule gives it a class", async () => {
  await lab.podOnA.serve(9001);
  await addRules(
    lab.nodeA,
    "inet helpers",
    `ct helper tftp { type "tftp" protocol udp; }
     chain helper_of { type filter hook prerouting priority -10; udp dport 9001 ct helper set tftp; }
     chain class_of { type filter hook postrouting priority 300; meta priority set 0x10010; }`,
  );
  const socket = await lab.client.open(lab.podOnA.address(ipv4), 9001, { protocol: "UDP" });
  expect(await carriedWhileAsking(socket, 40, lab.nodeA)).toEqual([0]);
});

it("obeys a rule that clears ECN, also in a flow that began without it", async () => {
  await lab.podOnA.serve(9002, { protocol: "UDP", silent: true });
  await addRules(
    lab.nodeA,
    "ip clear",
    "chain clear { type filter hook forward priority 0; ip ecn set not-ect; }",
  );
  await addRules(
    lab.podOnA,
    "ip count",
    "chain count { type filter hook input priority 0; udp dport 9002 counter ip ecn != not-ect counter; }",
  );
  const script = `${SOCKET}
for tos in [0] * 50 + [2] * 50:
    out.setsockopt(0, socket.IP_TOS, tos)
    out.sendto(b"?", ("${lab.podOnA.address(ipv4)}", 9002))`;
  await lab.client.run("python3", "-c", script);
  expect((await lab.podOnA.run("nft", "list", "table", "ip", "count")).match(/(?<=packets )\d+/g)).toEqual([
    "100",
    "0",
  ]);
});
