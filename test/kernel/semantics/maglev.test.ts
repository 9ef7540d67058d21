import { describe, expect, it } from "vitest";
import { MAGLEV_PARTS } from "../../../src/features/algorithms/maglev.ts";
import { cliJson } from "../../lab/cli.ts";
import { type Family, families, ipv4 } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import { tablesOf } from "../../lab/maps.ts";
import type { Service } from "../../lab/objects/service.ts";
import { until } from "../../lab/wait.ts";

const annotations = { "fairlead/algorithm": "maglev" };
const ports = [{ port: 80, protocol: "UDP" }] as const;
const PORTS = Array.from({ length: 24 }, (_, i) => 41000 + i);

describe("Maglev", () => {
  const lab = useLab({
    cni: "routed",
    agents: { flags: ["--iptables-sync-period=1s", "--max-maglev-tables=10"] },
  });
  const hosts = () => [lab.podOnA, lab.podOnB, lab.client, lab.nodeB];
  const tables = () => [...tablesOf(lab.nodeA).maglev.entries()].length / MAGLEV_PARTS;
  const balanced = (options = {}) =>
    lab.service({ type: "NodePort", annotations, ports, backends: hosts(), ...options });

  /** By client port, through node-a and through node-b. */
  async function picks(web: Service, family: Family) {
    await Promise.all(lab.nodes.map((node) => lab.agent(node).idle()));
    const through = [];
    for (const node of lab.nodes) {
      const dial = (bindPort: number) =>
        lab.outside.dial(node.address(family), web.nodePort, { protocol: "UDP", bindPort });
      through.push((await Promise.all(PORTS.map(dial))).map(({ backend, error }) => backend ?? error));
    }
    return through as [string[], string[]];
  }

  it.each(families)(
    "picks the same backend on each node, in whatever order it learnt them, $name",
    async (family) => {
      await lab.agent(lab.nodeB).stop();
      const web = await balanced({ backends: hosts().slice(2) });
      await web.setBackends(hosts());
      await lab.startAgent(lab.nodeB);
      const [onA, onB] = await picks(web, family);
      expect(onB).toEqual(onA);
      expect(new Set(onA)).toEqual(new Set(hosts().map(({ name }) => name)));
      // Nodes of other releases pick these.
      expect(onA.map((name) => hosts().findIndex((host) => host.name === name)).join("")).toBe(
        family === ipv4 ? "222100311200112132220031" : "203233321303033221022121",
      );
      await web.delete();
    },
  );

  it("gives a table only to a port that asks and has a choice, and frees it", async () => {
    const has = (count: number) => until(`${count} tables`, () => tables() === count);
    const web = await balanced();
    await has(2);
    expect((await cliJson(lab.nodeA, "services", web.name))[0].algorithm).toBe("maglev");
    for (const change of [{ annotations: {} }, { backends: [lab.podOnA] }]) {
      await web.update(change);
      await has(0);
      await web.update({ annotations, backends: hosts() });
      await has(2);
    }
    await lab.agent(lab.nodeA).stop();
    await web.delete();
    await lab.startAgent(lab.nodeA);
    await has(0);
  });

  it("leads only to backends with a table that is wrong, and repairs it", async () => {
    const web = await balanced({ families: [ipv4] });
    const [before] = await picks(web, ipv4);
    const { maglev, udp_flows } = tablesOf(lab.nodeA);
    const stored = [...maglev.entries()];
    lab.agent(lab.nodeA).process.child.kill("SIGSTOP");
    for (const [key, { slots }] of stored) maglev.set(key, { slots: slots.map(() => 999) });
    for (const [key] of [...udp_flows.entries()]) udp_flows.delete(key);
    const dial = (bindPort: number) =>
      lab.outside.dial(lab.nodeA.addresses.IPv4, web.nodePort, { protocol: "UDP", bindPort });
    const meanwhile = (await Promise.all(PORTS.map(dial))).map(({ backend }) => backend);
    lab.agent(lab.nodeA).process.child.kill("SIGCONT");
    expect(meanwhile).not.toContain(undefined);
    expect(meanwhile).not.toEqual(before);
    await until("the repair", () =>
      stored.every(([key, { slots }]) => maglev.get(key)?.slots.join() === slots.join()),
    );
    await web.delete();
  });

  it("serves a Service whose table does not fit, and names the flag", async () => {
    const many = Array.from({ length: 6 }, (_, i) => ({
      port: 80 + i,
      protocol: "UDP" as const,
      name: `p${i}`,
    }));
    const web = await balanced();
    // The agent never gets idle.
    web.update({ ports: many }).catch(() => {});
    await lab.agent(lab.nodeA).logged(/fl_maglev is full.*--max-maglev-tables/);
    for (const { port } of many)
      for (const family of families)
        expect(await lab.client.dial(web.clusterIP(family), port, { protocol: "UDP" })).toHaveProperty(
          "backend",
        );
  });
});

describe("--algorithm=maglev", { tags: ["ci"] }, () => {
  const lab = useLab({ cni: "routed", agents: { flags: ["--algorithm=maglev"] } });

  it("builds tables after the Services are served, and none for a Service that says random", async () => {
    const many = Array.from(
      { length: 300 },
      (_, i) => ({ port: 1000 + i, protocol: "UDP", name: `p${i}` }) as const,
    );
    const backends = [lab.podOnA, lab.podOnB];
    const { names } = tablesOf(lab.nodeA);
    const tablesOfService = (name: string) => {
      // The map grows meanwhile.
      const { maglev } = tablesOf(lab.nodeA);
      return [...names.entries()].filter(
        ([service, port]) => port.name === name && maglev.get({ service, part: MAGLEV_PARTS - 1 }),
      ).length;
    };

    const large = lab.service({ name: "large", ports: many, backends });
    await until("the first table", () => tablesOfService("large") > 0);
    const small = lab.service({ name: "small", backends, annotations: { "fairlead/algorithm": "random" } });
    await until("the other Service", () => [...names.entries()].some(([, { name }]) => name === "small"));
    expect(tablesOfService("large")).toBeLessThan(600);
    await Promise.all([large, small]);
    await lab.agent(lab.nodeA).idle();
    expect(["large", "small"].map(tablesOfService)).toEqual([600, 0]);
  });
});
