/** The annotation fairlead/source-ranges. */

import { describe, expect, it } from "vitest";
import { cli, cliJson } from "../../lab/cli.ts";
import { addressPort, families, ipv4, ipv6, protocols } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import type { Host } from "../../lab/host.ts";
import { watchDrops } from "../../lab/maps.ts";
import type { Service, ServiceOptions } from "../../lab/objects/service.ts";
import type { ApiObject } from "../../lab/objects/store.ts";
import { servicePaths } from "../../lab/table.ts";
import { slowdown } from "../../lab/wait.ts";
import { heard } from "./support.ts";

const lab = useLab();
const timeout = 300 * slowdown;

const cidrsOf = (...hosts: Host[]) =>
  hosts.flatMap((host) => families.map((family) => `${host.address(family)}/${family.bits}`));
const annotated = (text: string) => ({ annotations: { "fairlead/source-ranges": text } });
const guarded = (text: string, options: ServiceOptions = {}) =>
  lab.service({
    type: "LoadBalancer",
    externalIPs: true,
    backends: [lab.podOnB],
    ...annotated(text),
    ...options,
  });

/** The paths that are served. Every other one must be silent, and both families and protocols must agree. */
async function servedPaths(web: Service): Promise<string[]> {
  const paths = servicePaths.filter(({ name }) => !/node-b from (a pod|the node)/.test(name));
  const served = await Promise.all(
    paths.map(async (path) => {
      const dials = families.flatMap((family) =>
        protocols.map((protocol) => path.from(lab).dial(...path.to(lab, web, family), { protocol, timeout })),
      );
      const outcomes = [...new Set((await Promise.all(dials)).map(heard))];
      expect(["pod-b", "timeout"], path.name).toContain(outcomes.join());
      return outcomes[0] === "pod-b" ? path.name : [];
    }),
  );
  return served.flat();
}

const ALWAYS = ["ClusterIP from a pod", "ClusterIP from the node", "NodePort from the node's localhost"];
const externalFrom = (client: string) =>
  ["NodePort of node-a", "externalIP", "load balancer IP"].map((frontend) => `${frontend} from ${client}`);
const FROM_OUTSIDE = [...externalFrom("outside"), "NodePort of node-b from outside"];

async function expectServed(web: Service, names: readonly string[]): Promise<void> {
  expect((await servedPaths(web)).sort()).toEqual([...ALWAYS, ...names].sort());
}

it("guards every external frontend from every origin, and follows the annotation", async () => {
  const drops = watchDrops(lab.nodeA);
  const web = await guarded(cidrsOf(lab.outside).join(", "));
  await expectServed(web, FROM_OUTSIDE);
  expect(Object.keys(drops())).toEqual(["external_range"]);
  await web.update(annotated(`${cidrsOf(lab.client, lab.nodeA).join(",\n")},\n`));
  await expectServed(web, [...externalFrom("a pod"), ...externalFrom("the node")]);
  await web.update({ annotations: {} });
  await expectServed(web, [...FROM_OUTSIDE, ...externalFrom("a pod"), ...externalFrom("the node")]);
});

it("admits to a load balancer IP only a client that is in loadBalancerSourceRanges too", async () => {
  const web = await guarded(cidrsOf(lab.outside, lab.client).join(), {
    loadBalancerSourceRanges: cidrsOf(lab.outside, lab.nodeA),
  });
  await expectServed(web, [...FROM_OUTSIDE, "NodePort of node-a from a pod", "externalIP from a pod"]);
});

describe("that cannot be read", () => {
  it("drops every client if it never could be, and says why", async () => {
    const web = await guarded(`${cidrsOf(lab.outside).join()},10.0.0/8`);
    await expectServed(web, []);
    expect(lab.agent(lab.nodeA).output).toMatch(
      new RegExp(`${web.name}: .*source-ranges.* cannot be read: .*10.0.0/8`),
    );
  });

  it("keeps the last good ranges, for a new port and across a restart too", async () => {
    const web = await guarded(cidrsOf(lab.outside).join());
    await web.update(annotated("everyone"));
    await expectServed(web, FROM_OUTSIDE);
    await lab.agent(lab.nodeA).stop();
    await web.update({ ports: [{ port: 81 }] });
    await lab.startAgent(lab.nodeA);
    await expectServed(web, FROM_OUTSIDE);
  });
});

describe("that does not fit closes a Service that was open", () => {
  const many = (count: number) =>
    Array.from({ length: count }, (_, i) => `10.${i >> 8}.${i & 255}.0/24`).join();
  const fromOutside = (web: Service) => lab.outside.dial(web.externalIP(ipv4), web.port, { timeout });

  async function expectClosedBy(text: string, options: ServiceOptions): Promise<void> {
    const web = await lab.service({
      externalIPs: true,
      backends: [lab.podOnB],
      families: [ipv4],
      ...options,
    });
    expect(await fromOutside(web)).toMatchObject({ backend: "pod-b" });
    const [service] = web.objects() as [ApiObject];
    await lab.store.apply({ ...service, metadata: { ...service.metadata, ...annotated(text) } });
    await expect.poll(() => fromOutside(web), { timeout: 10_000 * slowdown }).toEqual({ error: "timeout" });
    await web.delete();
  }

  it("past the Service's limit", () =>
    expectClosedBy(many(2000), { ports: Array.from({ length: 65 }, (_, i) => ({ port: 80 + i })) }));

  it("in a full map", async () => {
    await lab.agent(lab.nodeA).stop();
    await lab.startAgent(lab.nodeA, { flags: ["--max-frontends=500"] });
    await expectClosedBy(many(600), {});
  });
});

it("shows in services and explain", async () => {
  const web = await guarded("10.0.0.0/8", { loadBalancerSourceRanges: ["10.1.0.0/16"] });
  const explain = async (address: string, ...flags: string[]) =>
    (await cliJson(lab.nodeA, "explain", addressPort(address, web.port), ...flags))[0];
  const text = await cli(lab.nodeA, "services", web.name).output();
  expect(text).toContain("external frontends admit 10.0.0.0/8");
  expect(text).toContain("external frontends admit nobody");
  expect(await explain(web.externalIP(ipv4), "--from", "10.2.3.4")).toMatchObject({ verdict: "served" });
  expect(await explain(web.externalIP(ipv4), "--from", "192.0.2.1")).toMatchObject({
    verdict: "dropped",
    cause: `192.0.2.1 is not in the annotation fairlead/source-ranges of default/${web.name}: 10.0.0.0/8.`,
  });
  expect(await explain(web.loadBalancerIP(ipv4))).toMatchObject({
    verdict: "served",
    cause: "Only for clients in 10.1.0.0/16, and also in 10.0.0.0/8.",
  });
  expect(await explain(web.externalIP(ipv6))).toMatchObject({ verdict: "dropped" });
});
