/** @module-tag ci */
import { describe, expect, it } from "vitest";
import { countEntries } from "../../src/datapath/state/migrate.ts";
import { loadNative } from "../../src/native.ts";
import { dialWhile } from "../kernel/failover/support.ts";
import { hiddenClients, KEEP, kept, MAGLEV, newPort, untilMovesOn, withKey } from "../kernel/keep/support.ts";
import { addRules, hold } from "../kernel/sharing/support.ts";
import { commandOf, releaseOf } from "../lab/agent.ts";
import { families, ipv4, protocols } from "../lab/family.ts";
import { useApiServer, useLab } from "../lab/fixtures.ts";
import type { Host } from "../lab/host.ts";
import { KubeProxy } from "../lab/kube-proxy.ts";
import type { Lab } from "../lab/lab.ts";
import { tablesOf } from "../lab/maps.ts";
import { filterOnlyPodBridge } from "../lab/network/network.ts";
import { until } from "../lab/wait.ts";
import { wiringOf } from "./differential/wirings.ts";

const store = useApiServer();

describe.each([1, 2, 3, 4, 5, 6, 7, 8].map(wiringOf))("with %j", (wiring) => {
  const lab = useLab({ ...wiring, agents: withKey() });

  it("each backend sees its outside client", { tags: wiring.cni === "routed" ? ["long"] : [] }, async () => {
    if (wiring.uplink === "bridged")
      await Promise.all(lab.nodes.map((node) => filterOnlyPodBridge(node, wiring.cni)));
    expect(await hiddenClients(lab)).toEqual([]);
    const receipts = loadNative().openMap(`${lab.nodeA.bpffs}/fairlead/maps/fl_receipts`);
    expect(countEntries(receipts)).toBe(12);
  });
});

/** The backend must get what the client sent and nothing else, even if it takes data in any SYN. */
async function expectSnatAndNoNote(lab: Lab, backend: Host, nodeName = backend.nodeName) {
  const targetPort = newPort();
  await backend.sysctl({ "ipv4/tcp_fastopen": 0x602 });
  const web = await kept(lab, backend, {
    backends: [{ host: backend, nodeName }],
    ports: [{ port: 80, targetPort }],
  });
  const { addresses } = tablesOf(lab.nodeA);
  for (const family of families) {
    for (const protocol of protocols) {
      const { client = "" } = await lab.outside.dial(web.loadBalancerIP(family), 80, {
        protocol,
        text: "hello",
      });
      expect(addresses.get(client), `${family.name} ${protocol} from ${client}`).toBeDefined();
    }
  }
  const received = await (await backend.backendServer(targetPort)).received();
  expect(received.map(({ text }) => text)).toEqual(Array(4).fill("hello"));
}

describe("a backend whose node reads no notes sees the entry node, and gets no note", () => {
  const lab = useLab({ store, cni: "routed", agents: false });
  const both = async () => {
    for (const backend of [lab.podOnB, lab.nodeB]) await expectSnatAndNoNote(lab, backend);
  };

  it("with no proxy, and no firewall", async () => {
    await lab.startAgent(lab.nodeA, withKey());
    await lab.nodeB.nft("delete table inet cni");
    await both();
  });

  it("outside the cluster, whether or not its endpoint names a node", async () => {
    await expectSnatAndNoNote(lab, lab.router, "somewhere");
    const capture = await lab.router.capture("udp and ip[24:2] = 4");
    await expectSnatAndNoNote(lab, lab.router);
    expect(await capture.stop()).toEqual([]);
  });

  it("with kube-proxy", async () => {
    const proxy = await KubeProxy.start(lab.nodeB, store);
    await both();
    await proxy.stop();
    await KubeProxy.cleanup(lab.nodeB);
  });

  it("with the first release", async () => {
    await lab.startAgent(lab.nodeB, { build: commandOf(releaseOf("0.1.0")) });
    await both();
  });

  it("and with no key, an Event says why", async () => {
    await lab.agent(lab.nodeA).stop();
    await lab.startAgent(lab.nodeA);
    const web = await kept(lab, lab.podOnB);
    const path = `/api/v1/events?fieldSelector=reason=NoClusterKey,involvedObject.name=${web.name}`;
    const event = await until(
      "the Event",
      async () => (await store.client.get<{ items: object[] }>(path)).items[0],
    );
    expect(event).toMatchObject({ type: "Warning", message: expect.stringContaining("--cluster-key-file") });
  });
});

describe.each(["nodeA", "nodeB"] as const)("with release 0.2.0 on %s", (old) => {
  const lab = useLab({ agents: false });

  it("the nodes keep each other's clients, and a connection moves between them", async () => {
    const build = commandOf(releaseOf("0.2.0"));
    await Promise.all(
      lab.nodes.map((node) => lab.startAgent(node, { ...withKey(), ...(node === lab[old] && { build }) })),
    );
    expect(await hiddenClients(lab)).toEqual([]);

    const web = await kept(lab, lab.podOnB, { annotations: { ...KEEP, ...MAGLEV } });
    await until("pick-up", () => (tablesOf(lab[old]).settings.get(0) as { picksUp?: boolean }).picksUp);
    for (const protocol of protocols) {
      const address = web.loadBalancerIP(ipv4);
      await lab.route(address, lab.nodeB);
      const socket = await hold(lab.outside, address, 80, { protocol });
      const first = await socket.ask();
      await lab.route(address, lab.nodeA);
      expect(await socket.ask(), protocol).toEqual(first);
    }
  });
});

describe("while the entry node is upgraded from 0.2.0", () => {
  const lab = useLab({ cni: "routed", agents: false });

  it("no denied client gets in", async () => {
    await lab.startAgent(lab.nodeA, { ...withKey(), build: commandOf(releaseOf("0.2.0")) });
    await lab.startAgent(lab.nodeB, withKey());
    const address = (await kept(lab, lab.podOnB)).loadBalancerIP(ipv4);
    for (let i = 0; i < 100; i++) await hold(lab.outside, address, 80, {});
    const denial = `ip saddr ${lab.outside.address(ipv4)} drop`;
    await addRules(
      lab.nodeB,
      "inet denial",
      `chain forward { type filter hook forward priority -10; ${denial}; }`,
    );
    const dials = await dialWhile(
      () => lab.outside.dial(address, 80, { timeout: 300 }),
      200,
      async () => {
        await lab.agent(lab.nodeA).stop();
        await lab.startAgent(lab.nodeA, withKey());
      },
    );
    expect([dials.length > 20, dials.filter(({ error }) => !error)]).toEqual([true, []]);
  });
});

describe.each(["nftables", "iptables"] as const)("beside kube-proxy in %s mode", (mode) => {
  const lab = useLab({ store, cni: "routed", agents: false });

  it("leaves kube-proxy's connections as they are, though they could move", {
    tags: mode === "iptables" ? ["long"] : [],
  }, async () => {
    const web = await kept(lab, lab.podOnB, { annotations: { ...KEEP, ...MAGLEV } });
    const proxy = await KubeProxy.start(lab.nodeA, store, { mode });
    await proxy.sync();
    const socket = await hold(lab.outside, web.loadBalancerIP(ipv4), 80, {});
    const first = await socket.ask();

    lab.spawnAgent(lab.nodeA, withKey("--healthz-bind-address=127.0.0.1:1", "--metrics-bind-address="));
    await lab.agent(lab.nodeA).logged(/"programmed"/);
    await lab.startAgent(lab.nodeB, withKey());
    await untilMovesOn(lab);
    expect(await socket.ask()).toEqual(first);
    await proxy.stop();
    await KubeProxy.cleanup(lab.nodeA);
    expect(await socket.ask()).toEqual(first);
  });
});
