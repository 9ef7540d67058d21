import { expect, it } from "vitest";
import type { Table } from "../../src/datapath/maps/table.ts";
import { Version } from "../../src/datapath/maps/version.ts";
import { ipv4 } from "../lab/family.ts";
import { useLab } from "../lab/fixtures.ts";
import { flowsTo, tablesOf } from "../lab/maps.ts";

const lab = useLab();

it("lets a UDP flow skip its checks between writes, and never while an agent is halfway through", async () => {
  const web = await lab.service({ type: "NodePort", families: [ipv4], backends: [lab.podOnB] });
  await lab.podOnA.backendServer(8080);
  const socket = await lab.outside.open(lab.nodeA.address(ipv4), web.nodePort, { protocol: "UDP" });
  await lab.agent(lab.nodeA).stop("SIGKILL");
  const tables = tablesOf(lab.nodeA);
  const sealed = tables.version.get(0);
  for (let i = 0; i < 2; i++) expect(await socket.ask()).toMatchObject({ backend: "pod-b" });
  const [, flow] = flowsTo(lab.nodeA, web.nodePort)[0] ?? [];
  expect(sealed).toBeGreaterThan(0n);
  expect(flow?.checked).toBe(sealed);

  // This is an agent that dies before it seals, with one datagram after each of its writes.
  new Version(tables);
  const service = flow?.translation.service ?? 0;
  const [old, next] = [lab.podOnB, lab.podOnA].map((pod) => ({ addr: pod.address(ipv4), port: 8080 }));
  if (!old || !next) throw new Error("There are two pods.");
  const entry = {
    state: "ready",
    node: "",
    onThisNode: true,
    inClusterSet: true,
    inLocalSet: false,
  } as const;
  tables.backends.set({ service, endpoint: next }, entry);
  expect(await socket.ask()).toMatchObject({ backend: "pod-b" });
  tables.slots.set({ service, set: "cluster", slot: 0 }, next);
  expect(await socket.ask()).toMatchObject({ backend: "pod-b" });
  tables.backends.delete({ service, endpoint: old });
  expect(await socket.ask()).toMatchObject({ backend: "pod-a" });

  await lab.startAgent(lab.nodeA);
  expect(await socket.ask()).toMatchObject({ backend: "pod-b" });
  expect(tables.version.get(0)).toBeGreaterThan(sealed ?? 0n);
  await lab.agent(lab.nodeA).stop();
});

it.each(["frontends", "backends", "addresses", "ports"] as const)("is 0 once %s has been written", (name) => {
  const tables = tablesOf(lab.nodeA);
  new Version(tables).seal();
  const table: Table<unknown, unknown> = tables[name];
  const [key, value] = table.entries().next().value;
  expect(tables.version.get(0)).toBeGreaterThan(0n);
  table.set(key, value);
  expect(tables.version.get(0)).toBe(0n);
});
