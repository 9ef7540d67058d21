/** fairlead/drain-timeout. */
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, it } from "vitest";
import { addressesForResets } from "../../../src/features/drain/reset.ts";
import { type Family, families, ipv4, ipv6 } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import { tablesOf } from "../../lab/maps.ts";
import type { Service, ServiceOptions } from "../../lab/objects/service.ts";
import type { ApiObject } from "../../lab/objects/store.ts";
import type { Socket } from "../../lab/probe/types.ts";
import { slowdown } from "../../lab/wait.ts";
import { filterPort, freshPort } from "../failover/support.ts";

const lab = useLab();
const [RESET, SERVED] = ["ECONNRESET", "pod-b"];

/** `vanish` has pod-b drop all that comes for it. */
async function drained(timeout: string | undefined, options: ServiceOptions = {}) {
  const port = freshPort();
  const web = await lab.service({
    ...{ type: "LoadBalancer", backends: [lab.podOnB], ports: [{ port: 80, targetPort: port }], ...options },
    annotations: { ...options.annotations, ...(timeout && { "fairlead/drain-timeout": timeout }) },
  });
  return { web, vanish: () => filterPort(lab.podOnB, port, "drop") };
}

async function openAll(web: Service, family: Family): Promise<Socket[]> {
  const sockets = await Promise.all([
    ...[lab.client, lab.nodeA, lab.outside].flatMap((host) => [
      host.open(web.loadBalancerIP(family), 80),
      host.open(lab.nodeA.address(family), web.nodePort),
    ]),
    ...[lab.client, lab.nodeA].map((host) => host.open(web.clusterIP(family), 80)),
    lab.nodeA.open(family.loopback, web.nodePort),
  ]);
  await expectAll(sockets, SERVED);
  return sockets;
}

async function expectAll(sockets: readonly Socket[], outcome: string): Promise<void> {
  const results = await Promise.all(sockets.map((socket) => socket.ask()));
  expect(results.map(({ backend, error }) => backend ?? error)).toEqual(sockets.map(() => outcome));
}

const past = (ms: number) => sleep(ms + 700 * slowdown);

describe.each(families)("$name", (family) => {
  const tags = family === ipv4 ? [] : ["ci"];

  it("resets every client once the backend has not served for that long, and no sooner", {
    tags,
  }, async () => {
    const [{ web, vanish }, plain] = [await drained("2s"), await drained(undefined)];
    const [sockets, others] = [await openAll(web, family), await openAll(plain.web, family)];
    await plain.web.setBackends([]);
    await web.setBackends([lab.podOnA]);
    const fresh = await lab.client.open(web.clusterIP(family), 80);
    await expectAll(sockets, SERVED);
    await vanish();
    await past(2000);
    await expectAll(sockets, RESET);
    await expectAll(others, SERVED);
    await expectAll([fresh], "pod-a");
  });

  it("resets the connections of a Service that is gone, and no others to the same pod", {
    tags,
  }, async () => {
    const { web } = await drained("1h");
    const twin = await lab.service({
      type: "LoadBalancer",
      backends: [lab.podOnB],
      ports: [{ port: 80, targetPort: web.ports[0]?.targetPort ?? 0 }],
    });
    const [sockets, others] = [await openAll(web, family), await openAll(twin, family)];
    await web.delete();
    await past(0);
    await expectAll(sockets, RESET);
    await expectAll(others, SERVED);
  });
});

it("spares a backend that is terminating and serving, that returns in time, or whose port is renamed", async () => {
  const { web } = await drained("2s");
  const sockets = await openAll(web, ipv4);
  await web.setBackends([{ host: lab.podOnB, conditions: { ready: false, serving: false } }]);
  await web.setBackends([
    { host: lab.podOnB, conditions: { ready: false, serving: true, terminating: true } },
  ]);
  // The Service changes first, and its slices follow.
  const [service] = structuredClone(web.objects()) as [ApiObject & { spec: { ports: { name: string }[] } }];
  for (const port of service.spec.ports) port.name = port.name.replace("80", "renamed");
  await lab.apply(service);
  await sleep(300);
  await web.update({ ports: [{ port: 80, name: "renamed", targetPort: web.ports[0]?.targetPort ?? 0 }] });
  await past(2000);
  await expectAll(sockets, SERVED);
});

it("resets after a restart what was lost while no agent ran, and needs no agent at the segment", {
  tags: ["ci"],
}, async () => {
  const [one, other] = [await drained("500ms"), await drained("1h")];
  const sockets = [...(await openAll(one.web, ipv4)), ...(await openAll(other.web, ipv4))];
  await lab.agent(lab.nodeA).stop("SIGKILL");
  await Promise.all([one.web.setBackends([]), other.web.delete()]);
  await (await lab.startAgent(lab.nodeA)).idle();
  await past(500);
  await lab.agent(lab.nodeA).stop("SIGKILL");
  await expectAll(sockets, RESET);
  await lab.startAgent(lab.nodeA);
});

it.each(families)("resets connections that have the same client port, $name", async (family: Family) => {
  const services = [(await drained("1h")).web, (await drained("1h")).web];
  const bindPort = freshPort();
  const sockets = await Promise.all(
    [lab.client, lab.nodeA, lab.outside].flatMap((host) =>
      services.map((web) => host.open(web.loadBalancerIP(family), 80, { bindPort })),
    ),
  );
  await expectAll(sockets, SERVED);
  await lab.delete(...services.flatMap((web) => web.objects()));
  await past(0);
  await expectAll(sockets, RESET);
});

describe("on a bridge, where the node has an anycast address", { tags: ["ci"] }, () => {
  const bridged = useLab({ cni: "bridge" });

  it("resets over IPv6", async () => {
    const web = await bridged.service({
      backends: [bridged.podOnB],
      annotations: { "fairlead/drain-timeout": "0s" },
    });
    const sockets = await Promise.all(
      [bridged.client, bridged.nodeA].map((host) => host.open(web.clusterIP(ipv6), 80)),
    );
    await expectAll(sockets, SERVED);
    await web.setBackends([]);
    await past(0);
    await expectAll(sockets, RESET);
    expect(
      addressesForResets(tablesOf(bridged.nodeA), []).filter((address) => address.endsWith("::")),
    ).toEqual([]);
  });
});

it("resets the connections of a port range", async () => {
  const { web } = await drained("0s", { annotations: { "fairlead/port-ranges": "7100-7110" } });
  await lab.podOnB.serve(7105);
  const sockets = await Promise.all(
    [lab.client, lab.outside].map((host) => host.open(web.loadBalancerIP(ipv4), 7105)),
  );
  await expectAll(sockets, SERVED);
  await web.setBackends([]);
  await past(0);
  await expectAll(sockets, RESET);
});

it("says that it does nothing for a Service with no TCP", async () => {
  const { web } = await drained("5s", { ports: [{ port: 53, protocol: "UDP" }] });
  await lab
    .agent(lab.nodeA)
    .logged(new RegExp(`InvalidAnnotation.*${web.name}.*the Service has no TCP port`));
});
