/** The machine's own kernel may have no ESP. */
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, it } from "vitest";
import { carriedBy, carriedWhileAsking } from "../../kernel/fast-path/support.ts";
import { families, ipv4 } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import { FAST_PATH } from "../../lab/network/network.ts";
import { slowdown } from "../../lab/wait.ts";

const UDP = { protocol: "UDP" } as const;

describe("the fast path", () => {
  const lab = useLab({ cni: "routed", agents: { flags: FAST_PATH } });

  it.each(families)("carries $name across nodes", async (family) => {
    const web = await lab.service({ backends: [lab.podOnB] });
    const socket = await lab.podOnA.open(web.clusterIP(family), 80, UDP);
    expect(Math.min(...(await carriedWhileAsking(socket, 30, ...lab.nodes)))).toBeGreaterThan(10);
  });

  it("shortens nothing that is encrypted or decrypted, so clear text with the same tuple is dropped", async () => {
    const [a, b] = lab.nodes.map((node) => node.address(ipv4));
    const [source, destination] = [lab.client.address(ipv4), lab.podOnB.address(ipv4)];
    const tunnel = `src ${a} dst ${b} proto esp`;
    const state = `xfrm state add ${tunnel} spi 1 reqid 1 mode tunnel enc cbc(aes) 0x${"1".repeat(32)}`;
    const policy = (direction: string) =>
      `xfrm policy add src ${source} dst ${destination} dir ${direction} tmpl ${tunnel} reqid 1 mode tunnel`;
    await lab.nodeA.ip(state, policy("out"));
    await lab.nodeB.ip(state, policy("fwd"));
    const before = carriedBy(lab.nodeB);
    const server = await lab.podOnB.serve(9000, { ...UDP, silent: true });
    const socket = await lab.client.open(destination, 9000, UDP);
    for (let i = 0; i < 10; i++) await socket.send({ text: "encrypted" });
    await lab.nodeA.ip("xfrm policy flush");
    for (let i = 0; i < 10; i++) await socket.send({ text: "clear" });
    await sleep(100 * slowdown);
    expect((await server.received()).map(({ text }) => text)).toEqual(Array(10).fill("encrypted"));
    expect(carriedBy(lab.nodeB)).toBe(before);
  });
});
