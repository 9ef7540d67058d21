import { describe, expect, it } from "vitest";
import { addRules, ip, onLink, transports } from "../../kernel/sharing/support.ts";
import { inPodRange, onLan, serviceRange } from "../../lab/addresses.ts";
import { pathsNamed, useBothProxies } from "../../lab/both-proxies.ts";
import { cli } from "../../lab/cli.ts";
import { addressPort, families, ipv4 } from "../../lab/family.ts";
import { useApiServer, useLab } from "../../lab/fixtures.ts";
import type { Lab } from "../../lab/lab.ts";
import { addAddresses, settle } from "../../lab/network/links.ts";
import { until } from "../../lab/wait.ts";

const onBoth = useBothProxies();
const annotations = { "fairlead/socket-lb": "host" };
const fromPod = pathsNamed(/ClusterIP from a pod/);

onBoth("a pod with a DNAT rule of its own", {}, (cluster) => {
  it.each(transports)("keeps a Service's address to itself, $name", async ({ family, protocol }) => {
    const { client, podOnB } = cluster.lab;
    const [inner, outer] = [
      await cluster.service({ backends: [podOnB], annotations }),
      await cluster.service({ backends: [podOnB] }),
    ];
    await client.backendServer(9000);
    const rules = [inner, outer].map(
      (web) =>
        `${ip(family)} daddr ${web.clusterIP(family)} ${protocol.toLowerCase()} dport 80 dnat ${ip(family)} to ${addressPort(client.address(family), 9000)}`,
    );
    await addRules(
      client,
      "inet nested",
      `chain output { type nat hook output priority -100; ${rules.join(";")}; }`,
    );
    expect(await client.dial(inner.clusterIP(family), 80, { protocol })).toMatchObject({
      backend: "client",
    });
    expect(await client.dial(outer.clusterIP(family), 80, { protocol })).toMatchObject({ backend: "client" });
  });
});

async function addMacvlan({ nodeA, client }: Lab) {
  await nodeA.ip(`link add net1 link eth0 netns ${client.namespace} type macvlan mode bridge`);
  await client.ip(
    "link set net1 up",
    ...addAddresses(client, "net1", onLan(60), "linkBits"),
    ...settle("net1"),
  );
}

onBoth("a pod with a macvlan on the node's LAN", { prepare: addMacvlan }, (cluster) => {
  it("reaches a backend in its own node's network", async () => {
    const { nodeA } = cluster.lab;
    expect(
      await cluster.faults(await cluster.service({ backends: [nodeA], annotations }), nodeA, fromPod),
    ).toEqual([]);
  });
});

const routeOnlyServices = ({ client }: Lab) =>
  client.ip(
    ...families.flatMap(({ name, unspecified }) => [
      `route delete ${unspecified}/0`,
      `route add ${serviceRange[name]} via ${inPodRange(1, 1)[name]}`,
    ]),
  );

onBoth(
  "a pod that routes only the Service range to the cluster",
  { prepare: routeOnlyServices },
  (cluster) => {
    it("reaches a backend on another node", async () => {
      const { podOnB } = cluster.lab;
      expect(
        await cluster.faults(await cluster.service({ backends: [podOnB], annotations }), podOnB, fromPod),
      ).toEqual([]);
    });
  },
);

const DOCKER = onLink(17, 1);
const shareAddress = ({ nodeA, client }: Lab) =>
  Promise.all([nodeA, client].map((host) => host.ip(...addAddresses(host, "lo", DOCKER, "bits"))));

onBoth("a pod that has one of the node's addresses too", { prepare: shareAddress }, (cluster, isFairlead) => {
  it.each(transports)(
    "reaches itself there, on a hostPort's or NodePort's number, $name",
    async ({ family, protocol }) => {
      const { lab } = cluster;
      const web = await cluster.service({ backends: [lab.podOnA] });
      const address = DOCKER[family.name];
      for (const port of [
        web.nodePort,
        ...(isFairlead ? [(await lab.hostPort({ pod: lab.podOnA })).port] : []),
      ]) {
        expect(await lab.client.dial(address, port, { protocol })).toEqual({ error: "ECONNREFUSED" });
        await lab.client.serve(port, { address });
        expect(await lab.client.dial(address, port, { protocol })).toMatchObject({ backend: "client" });
        expect(await lab.client.dial(lab.nodeA.address(family), port, { protocol })).toMatchObject({
          backend: "pod-a",
        });
      }
    },
  );
});

onBoth(
  "a pod that may bind any address",
  { prepare: ({ client }) => client.sysctl({ "ipv4/ip_nonlocal_bind": 1, "ipv6/ip_nonlocal_bind": 1 }) },
  (cluster) => {
    it("reaches every frontend from its own", async () => {
      expect(await cluster.faultsTo([cluster.lab.podOnB], pathsNamed(/from a pod/))).toEqual([]);
    });
  },
);

describe("a bad annotation", () => {
  const store = useApiServer();
  const lab = useLab({ store });

  it("gives an Event, and the Service is served with its good ones", async () => {
    const web = await lab.service({
      backends: [lab.podOnB],
      annotations: { ...annotations, "fairlead/client-address": "Hidden", "fairlead/socketlb": "host" },
    });
    expect(await lab.client.dial(web.clusterIP(ipv4), 80)).toMatchObject({ backend: "pod-b" });
    expect(await cli(lab.nodeA, "services", web.name).output()).toMatch(/connections \d+, socket-lb host\n/);
    const events = await until("two Events", async () => {
      const { items } = await store.client.get<{ items: object[] }>("/api/v1/namespaces/default/events");
      return items.length >= 2 && items;
    });
    const event = (message: string) =>
      expect.objectContaining({
        type: "Warning",
        reason: "InvalidAnnotation",
        message: expect.stringContaining(message),
      });
    expect(events).toEqual(
      expect.arrayContaining([
        event('"fairlead/client-address" is ignored: "Hidden" is not one of auto, hide, keep.'),
        event(
          '"fairlead/socketlb" is ignored: it is not one of fairlead/algorithm, fairlead/client-address, fairlead/drain-timeout, fairlead/failover, fairlead/port-ranges, fairlead/slow-start, fairlead/socket-lb, fairlead/source-ranges, fairlead/split.',
        ),
      ]),
    );
  });
});
