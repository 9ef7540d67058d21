import { describe, expect, it } from "vitest";
import { ipv4 } from "../lab/family.ts";
import { useLab } from "../lab/fixtures.ts";
import { tablesOf } from "../lab/maps.ts";
import { serviceObject } from "../lab/objects/build.ts";
import { bulkService, largeService } from "../lab/objects/bulk.ts";
import { slowdown, until } from "../lab/wait.ts";

const many = (count: number, endpoints: number) =>
  Array.from({ length: count }, (_, i) => bulkService(i, endpoints)).flat();

describe.each([
  { flag: "--max-backends", filler: many(1, 40) },
  { flag: "--max-frontends", filler: many(40, 1) },
])("a map that $flag sizes", ({ flag, filler }) => {
  const lab = useLab({ agents: { flags: [`${flag}=32`] } });

  it("keeps what works when it is full, says who does not fit, and recovers", async () => {
    const agent = lab.agent(lab.nodeA);
    const old = await lab.service({ backends: [lab.podOnB] });
    const late = await lab.service({ name: "late", backends: [lab.podOnA] });
    await late.delete();
    const full = async () =>
      [...(await agent.metrics()).keys()].filter((name) => name.startsWith("fairlead_map_full"));
    await lab.store.apply(...filler);
    await until("the map to fill", async () => (await full()).length > 0);
    await lab.store.apply(...late.objects());

    const { msg } = await agent.logged(/default\/late/);
    expect(msg).toMatch(
      new RegExp(
        `^default/late: not updated: the map fl_\\w+ is full \\(\\d+ entries\\)\\. Raise ${flag}\\.$`,
      ),
    );
    await until("the metric", async () =>
      (await full()).some((name) => name.includes('"default/late"') && name.includes(flag)),
    );
    expect(await lab.client.dial(old.clusterIP(ipv4), 80)).toMatchObject({ backend: "pod-b" });
    expect((await agent.health()).status).toBe(200);
    const stamp = async (name: string) =>
      (await agent.metrics()).get(`kubeproxy_sync_proxy_rules_${name}_timestamp_seconds{ip_family="IPv4"}`) ??
      0;
    expect(await stamp("last")).toBeLessThan(await stamp("last_queued"));

    const replaced = old
      .objects()
      .slice(1, 2)
      .map((slice) => ({ ...slice, endpoints: [{ addresses: [lab.podOnA.address(ipv4)] }] }));
    await lab.store.apply(...replaced);
    await until(
      "the replacement",
      async () => (await lab.client.dial(old.clusterIP(ipv4), 80)).backend === "pod-a",
    );

    await lab.store.delete(...filler);
    await agent.idle();
    expect(await lab.client.dial(late.clusterIP(ipv4), 80)).toMatchObject({ backend: "pod-a" });
    expect(await full()).toEqual([]);
    expect(
      [...tablesOf(lab.nodeA).names.entries()].filter(([, { name }]) => name.startsWith("bulk")),
    ).toEqual([]);
  });
});

describe("a full map of frontends", () => {
  const lab = useLab({ agents: false });
  const web = (port: number) => serviceObject("web", { clusterIP: "10.96.200.1", ports: [{ port }] });
  const ports = () =>
    [...tablesOf(lab.nodeA).frontends.entries()].flatMap(([key]) =>
      key.addr === "10.96.200.1" ? key.port : [],
    );

  it("lets a Service change its port, though another waits for room", async () => {
    await lab.store.apply(web(81));
    const agent = lab.spawnAgent(lab.nodeA, { flags: ["--max-frontends=32"] });
    await agent.healthy();
    await lab.store.apply(...largeService({ externalIPs: 40 }));
    await agent.logged(/default\/large: not updated/);
    await lab.store.apply(web(82));
    await expect.poll(ports, { timeout: 5000 * slowdown }).toEqual([82]);
    expect(agent.output).not.toContain("default/web: not updated");
  });
});
