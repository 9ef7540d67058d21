/** @module-tag ci */
import { rmSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { beforeAll, expect, it } from "vitest";
import { deriveKey, keyIds } from "../../../src/features/keep/keys.ts";
import { cli } from "../../lab/cli.ts";
import { KeyFile } from "../../lab/cluster-key.ts";
import { ipv4, protocols } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import { tablesOf, watchDrops } from "../../lab/maps.ts";
import type { Node } from "../../lab/network/node.ts";
import type { Service } from "../../lab/objects/service.ts";
import { until } from "../../lab/wait.ts";
import { hold } from "../sharing/support.ts";
import { kept } from "./support.ts";

const [OLD, NEW] = ["o".repeat(32), "n".repeat(32)];
const RECEIPT_LIFETIME_MS = 3000;
const lab = useLab({ agents: false });
const files = [new KeyFile(OLD), new KeyFile(OLD)];
const fileOf = (node: Node) => files[node.index - 1] as KeyFile;
const start = (node: Node) =>
  lab.startAgent(node, { flags: [fileOf(node).flag, "--client-address=keep", "-v=4"] });
const idOf = (key: string) => deriveKey(key).id.toString(16).padStart(8, "0");

let web: Service;
const seen = () =>
  Promise.all(
    protocols.map(
      async (protocol) => (await lab.outside.dial(web.loadBalancerIP(ipv4), 80, { protocol })).client,
    ),
  );
const [CLIENT, ENTRY] = [Array(2).fill("198.51.100.2"), Array(2).fill("10.244.1.0")];

async function give(node: Node, ...keys: [string, ...string[]]) {
  fileOf(node).write(...keys);
  const wanted = JSON.stringify({ signing: idOf(keys[0]), accepted: keys.map(idOf).sort() });
  await until("the keys", () => JSON.stringify(keyIds(tablesOf(node))) === wanted);
}

beforeAll(async () => {
  await Promise.all(lab.nodes.map(start));
  web = await kept(lab, lab.podOnB, { annotations: {} });
});

it("keeps the clients of all Services with --client-address=keep, but for one that says auto", async () => {
  expect(await seen()).toEqual(CLIENT);
  const auto = await kept(lab, lab.podOnB, { annotations: { "fairlead/client-address": "auto" } });
  expect((await lab.outside.dial(auto.loadBalancerIP(ipv4), 80)).client).toBe(ENTRY[0]);
});

it("keeps every client while the key is rotated, whichever node is ahead", async () => {
  const drops = lab.nodes.map(watchDrops);
  const open = await hold(lab.outside, web.loadBalancerIP(ipv4), 80, {});
  const steps: [string, ...string[]][] = [[OLD, NEW], [NEW, OLD], [NEW]];
  for (const [step, keys] of steps.entries()) {
    for (const node of step === 1 ? lab.nodes : lab.nodes.toReversed()) {
      await give(node, ...keys);
      expect(await seen()).toEqual(CLIENT);
    }
  }
  expect([(await open.ask()).client, ...drops.map((since) => since())]).toEqual([CLIENT[0], {}, {}]);
});

it("serves with SNAT between nodes whose keys differ, and counts it", async () => {
  const drops = watchDrops(lab.nodeB);
  await give(lab.nodeB, OLD);
  expect([await seen(), drops()]).toEqual([ENTRY, { bad_note: 2 }]);
  await give(lab.nodeB, NEW);
});

it("keeps the last good key if the file is bad or gone, also over a restart", async () => {
  fileOf(lab.nodeB).write(OLD, "short-and-secret");
  await lab.agent(lab.nodeB).logged(/line 2 has fewer than 32 characters.*last good keys stay/);
  expect(lab.agent(lab.nodeB).output).not.toContain("short-and-secret");
  expect(await seen()).toEqual(CLIENT);
  await lab.agent(lab.nodeB).stop();
  rmSync(fileOf(lab.nodeB).path);
  await (await start(lab.nodeB)).logged(/cannot be read: ENOENT.*last good keys stay/);
  expect(await seen()).toEqual(CLIENT);
});

it("prints the key nowhere", async () => {
  const agent = lab.agent(lab.nodeA);
  const commands = [["status"], ["services", web.name], ["flows"], ["explain", web.name], ["doctor"]];
  const outputs = commands
    .flatMap((words) => [words, [...words, "-o", "json"]])
    .map((words) => cli(lab.nodeA, ...words).ended);
  const text = JSON.stringify([await Promise.all(outputs), agent.output, [...(await agent.metrics())]]);
  const secret = Buffer.from(deriveKey(NEW).secret.buffer);
  expect(text).toContain(`signs with ${idOf(NEW)}`);
  for (const form of [OLD, NEW, secret.toString("hex"), secret.toString("base64"), [...secret].join()])
    expect(text).not.toContain(form);
});

it("serves as before with no key, and says why", async () => {
  await lab.agent(lab.nodeA).stop();
  await web.update({ annotations: { "fairlead/client-address": "keep" } });
  const agent = await lab.startAgent(lab.nodeA);
  expect(await agent.logged(/NoClusterKey/)).toMatchObject({
    object: `default/${web.name}`,
    msg: expect.stringContaining("--cluster-key-file"),
  });
  expect(await seen()).toEqual(ENTRY);
  expect(await cli(lab.nodeA, "explain", web.name, "--from=outside").output()).not.toContain(
    "sees the client",
  );
});

it("goes on serving open flows when the entry node restarts with no key", async () => {
  await lab.agent(lab.nodeA).stop();
  await start(lab.nodeA);
  const sockets = await Promise.all(
    protocols.map((protocol) => lab.outside.open(web.loadBalancerIP(ipv4), 80, { protocol })),
  );
  const ask = () => Promise.all(sockets.map((socket) => socket.ask()));
  expect((await ask()).map(({ client }) => client)).toEqual(CLIENT);
  await lab.agent(lab.nodeA).stop();
  await lab.startAgent(lab.nodeA);
  await sleep(RECEIPT_LIFETIME_MS);
  expect(await ask()).toMatchObject([{ client: CLIENT[0] }, { backend: "pod-b" }]);
});
