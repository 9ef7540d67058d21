/** The annotation fairlead/port-ranges. */
import { beforeAll, describe, expect, it } from "vitest";
import { inExternalRange, onLan } from "../../lab/addresses.ts";
import { cli, cliJson } from "../../lab/cli.ts";
import { addressPort, families, ipv4, type Protocol, protocols } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import type { Host } from "../../lab/host.ts";
import { tablesOf } from "../../lab/maps.ts";
import type { ServiceOptions } from "../../lab/objects/service.ts";
import { servicePaths } from "../../lab/table.ts";
import { slowdown } from "../../lab/wait.ts";

const lab = useLab();
const timeout = 300 * slowdown;

/** The ends of the range, a port inside it, and the ports beside it. */
const [BELOW, FIRST, INSIDE, LAST, ABOVE] = [39999, 40000, 45001, 50000, 50001];
const BOTH = `${FIRST}-${LAST}/udp, ${FIRST}-${LAST}/tcp`;

const ranged = (text: string, { annotations, ...options }: ServiceOptions = {}) =>
  lab.service({
    type: "LoadBalancer",
    externalIPs: true,
    backends: [lab.podOnB],
    annotations: { "fairlead/port-ranges": text, ...annotations },
    ...options,
  });

const who = async (host: Host, address: string, port: number, protocol: Protocol = "TCP") =>
  (await host.dial(address, port, { protocol, timeout })).backend;

beforeAll(async () => {
  const hosts = [lab.podOnA, lab.podOnB];
  const ports = [BELOW, FIRST, INSIDE, LAST, ABOVE];
  await Promise.all(
    hosts.flatMap((host) => ports.map((port) => host.serve(port, { name: `${host.name}:${port}` }))),
  );
});

it("costs a few dozen entries for 10,000 ports, and leaves none", async () => {
  const { port_ranges, port_spans, ports } = tablesOf(lab.nodeA);
  const web = await lab.service({
    backends: [lab.podOnB],
    families: [ipv4],
    annotations: { "fairlead/port-ranges": "10000-20000/udp" },
  });
  expect([...port_ranges.entries()]).toHaveLength(11);
  expect(ports.get(15000)).toMatchObject({ udpFrontend: false, udpOrSctpBackend: false });
  await web.delete();
  expect([[...port_ranges.entries()], port_spans.get(0)?.udp]).toEqual([[], { first: 0, last: 0 }]);
});

describe.each(families)("$name", { tags: ["ci"] }, (family) => {
  it.each(["podOnA", "podOnB"] as const)(
    "leads each port to the same port of %s, on every path",
    async (pod) => {
      const web = await ranged(BOTH, { backends: [lab[pod]] });
      for (const path of servicePaths.filter(({ name }) => !name.startsWith("NodePort"))) {
        const [address] = path.to(lab, web, family);
        for (const protocol of protocols) {
          const answers = await Promise.all(
            [FIRST, INSIDE, LAST].map((port) => path.from(lab).dial(address, port, { protocol })),
          );
          expect(answers, `${path.name}, ${protocol}`).toMatchObject(
            [FIRST, INSIDE, LAST].map((port) => ({
              backend: `${lab[pod].name}:${port}`,
              peer: address,
              peerPort: port,
            })),
          );
        }
      }
      await web.delete();
    },
  );

  it("follows the annotation", async () => {
    const web = await ranged(`${FIRST}-${LAST}/UDP`);
    await web.update({ annotations: { "fairlead/port-ranges": `${BELOW}-${FIRST}` } });
    const served = (protocol: Protocol) =>
      Promise.all([FIRST, LAST].map((port) => who(lab.client, web.clusterIP(family), port, protocol)));
    expect(await served("TCP")).toEqual([`pod-b:${FIRST}`, undefined]);
    expect(await served("UDP")).toEqual([undefined, undefined]);
  });

  it("keeps a UDP flow on its backend, moves it when that goes, and refuses once none is left", async () => {
    const web = await ranged(BOTH);
    const socket = await lab.outside.open(web.externalIP(family), INSIDE, { protocol: "UDP" });
    const first = await socket.ask();
    await web.setBackends([lab.podOnA, lab.podOnB]);
    for (let i = 0; i < 10; i++) expect(await socket.ask()).toEqual(first);
    await web.setBackends([lab.podOnA, { host: lab.podOnB, conditions: { ready: false, serving: false } }]);
    expect(await socket.ask()).toMatchObject({ backend: `pod-a:${INSIDE}` });
    await web.setBackends([]);
    expect(await socket.ask()).toEqual({ error: "ECONNREFUSED" });
  });

  it("yields to a declared port, whoever declared it, and applies to a VIP that the node holds", async () => {
    const vip = inExternalRange(family === ipv4 ? 240 : 241)[family.name];
    await lab.nodeA.ip(`address add ${vip}/${family.bits} dev eth0${family === ipv4 ? "" : " nodad"}`);
    const web = await ranged(BOTH, { externalIPs: [vip], ports: [{ port: FIRST }] });
    const other = await lab.service({
      externalIPs: [vip],
      ports: [{ port: INSIDE }],
      backends: [lab.podOnA],
    });
    const hostPort = await lab.hostPort({ pod: lab.client, hostPort: LAST });
    for (const client of [lab.outside, lab.podOnA, lab.nodeA]) {
      const answers = await Promise.all([FIRST, INSIDE, LAST].map((port) => who(client, vip, port)));
      expect(answers).toEqual(["pod-b", "pod-a", "client"]);
    }
    await Promise.all([other.delete(), hostPort.delete()]);
    for (const client of [lab.outside, lab.podOnA, lab.nodeA])
      expect(await who(client, vip, LAST)).toBe(`pod-b:${LAST}`);
    await web.delete();
  });

  it("never applies to a Node's address, and says so", async () => {
    const externalIPs = lab.nodes.map((node) => node.address(family));
    const servers = await Promise.all(lab.nodes.map((node) => node.serve(INSIDE)));
    const web = await ranged(BOTH, { externalIPs });
    for (const client of [lab.outside, lab.client, lab.nodeA])
      expect(await Promise.all(externalIPs.map((address) => who(client, address, INSIDE)))).toEqual([
        "node-a",
        "node-b",
      ]);
    expect(await who(lab.outside, lab.nodeB.address(family), web.port)).toBe("pod-b");
    await lab.agent(lab.nodeA).logged(new RegExp(`PortRangeOnNodeAddress.*${web.name}`));
    expect(await cliJson(lab.nodeA, "explain", addressPort(lab.nodeB.address(family), INSIDE))).toMatchObject(
      [{ verdict: "not ours", cause: expect.stringContaining("a Node has that address") }],
    );
    await Promise.all([web.delete(), ...servers.map((server) => server.close())]);
  });

  it("serves the node on an address whose next hop never answers", async () => {
    const vip = onLan(99)[family.name];
    const web = await ranged(BOTH, { externalIPs: [vip] });
    expect(await who(lab.nodeA, vip, INSIDE, "UDP")).toBe(`pod-b:${INSIDE}`);
    await web.delete();
  });
});

it("shares an address between Services, and gives ports that both claim to the first", async () => {
  const [vip, type] = [inExternalRange(242).IPv4, "ClusterIP"];
  const wide = await ranged(`${FIRST}-${INSIDE}`, { name: "a-wide", type, externalIPs: [vip] });
  await ranged(`${INSIDE},${LAST}`, { name: "b-narrow", type, externalIPs: [vip], backends: [lab.podOnA] });
  const answers = () => Promise.all([FIRST, INSIDE, LAST].map((port) => who(lab.outside, vip, port)));
  expect(await answers()).toEqual([`pod-b:${FIRST}`, `pod-b:${INSIDE}`, `pod-a:${LAST}`]);
  await lab
    .agent(lab.nodeA)
    .logged(new RegExp(`b-narrow: ${vip}:${INSIDE}/tcp is not served: Service default/a-wide`));
  await lab.agent(lab.nodeA).stop();
  await wide.delete();
  await lab.startAgent(lab.nodeA);
  await lab.sync();
  expect(await answers()).toEqual([undefined, `pod-a:${INSIDE}`, `pod-a:${LAST}`]);
});

it("serves the declared ports of a Service whose annotation cannot be read", async () => {
  const web = await ranged(`${BOTH},20-10/udp`);
  expect(await who(lab.client, web.clusterIP(ipv4), web.port)).toBe("pod-b");
  expect(await who(lab.client, web.clusterIP(ipv4), INSIDE)).toBeUndefined();
  await lab.agent(lab.nodeA).logged(new RegExp(`InvalidAnnotation.*${web.name}.*20-10/udp`));
});

it("shows in services and explain", async () => {
  const web = await ranged(`${FIRST}-${LAST}/udp,7/udp`, { ports: [{ port: LAST }] });
  const address = `${web.externalIP(ipv4)}:7,${FIRST}-${LAST}/udp`;
  await who(lab.outside, web.externalIP(ipv4), INSIDE, "UDP");
  expect(await cli(lab.nodeA, "services").output()).toContain(address);
  expect(await cliJson(lab.nodeA, "services", web.name)).toContainEqual(
    expect.objectContaining({
      port: "(ranges)",
      backends: [expect.objectContaining({ address: `${lab.podOnB.address(ipv4)}:*`, flows: 1 })],
    }),
  );
  const explain = (port: number) =>
    cliJson(lab.nodeA, "explain", `${addressPort(web.externalIP(ipv4), port)}/udp`);
  expect(await explain(INSIDE)).toMatchObject([
    {
      verdict: "served",
      frontend: { address },
      backends: [{ backend: addressPort(lab.podOnB.address(ipv4), INSIDE), eligible: true }],
    },
  ]);
  expect(await explain(LAST)).toMatchObject([{ verdict: "served", shadows: [{ address }] }]);
});
