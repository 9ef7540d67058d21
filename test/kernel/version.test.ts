import { expect, it } from "vitest";
import type { Table } from "../../src/datapath/maps/table.ts";
import { Version } from "../../src/datapath/maps/version.ts";
import { ipv4 } from "../lab/family.ts";
import { useLab } from "../lab/fixtures.ts";
import { tablesOf } from "../lab/maps.ts";

const lab = useLab();

it("lets a UDP flow skip its checks between writes, and never while an agent is halfway through", async () => {
  const web = await lab.service({ type: "NodePort", families: [ipv4], backends: [lab.podOnB] });
  // This gives pod-a an id in the table.
  await lab.service({ families: [ipv4], backends: [lab.podOnA] });
  const socket = await lab.outside.open(lab.nodeA.address(ipv4), web.nodePort, { protocol: "UDP" });
  await lab.agent(lab.nodeA).stop("SIGKILL");
  const tables = tablesOf(lab.nodeA);
  const sealed = tables.version.get(0);
  for (let i = 0; i < 2; i++) expect(await socket.ask()).toMatchObject({ backend: "pod-b" });
  const [, flow] = [...tables.udp_flows.entries()].find(([{ dport }]) => dport === web.nodePort) ?? [];
  expect(sealed).toBeGreaterThan(0n);
  expect(flow?.checked).toBe(sealed);

  // This is an agent that dies before it seals, with one datagram after each of its writes.
  new Version(tables);
  const service = flow?.backend.service ?? 0;
  const [old, next] = [lab.podOnB, lab.podOnA].map((pod) => ({ addr: pod.address(ipv4), port: 8080 }));
  const [, entry] =
    [...tables.backends.entries()].find(
      ([key]) => key.endpoint.addr === next?.addr && tables.names.get(key.service)?.protocol === "udp",
    ) ?? [];
  if (!old || !next || !entry) throw new Error("There are two pods.");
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
