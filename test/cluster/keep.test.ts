/** @module-tag ci */
import { describe, expect, it } from "vitest";
import { hiddenClients, KEEP, kept, MAGLEV, newPort, picksUp, withKey } from "../kernel/keep/support.ts";
import { hold } from "../kernel/sharing/support.ts";
import { commandOf, releaseOf } from "../lab/agent.ts";
import { families, ipv4, protocols } from "../lab/family.ts";
import { useApiServer, useLab } from "../lab/fixtures.ts";
import type { Host } from "../lab/host.ts";
import { KubeProxy } from "../lab/kube-proxy.ts";
import type { Lab } from "../lab/lab.ts";
import { tablesOf } from "../lab/maps.ts";
import { until } from "../lab/wait.ts";
import { wiringOf } from "./differential/wirings.ts";

const store = useApiServer();

describe.each([1, 2, 3, 4, 5, 6, 7, 8].map(wiringOf))("with %j", (wiring) => {
  const lab = useLab({ ...wiring, agents: withKey() });

  it("each backend sees its outside client", { tags: wiring.cni === "routed" ? ["long"] : [] }, async () => {
    expect(await hiddenClients(lab)).toEqual([]);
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

describe.each(["nftables", "iptables"] as const)("beside kube-proxy in %s mode", (mode) => {
  const lab = useLab({ store, cni: "routed", agents: false });

  it("nothing is picked up until it, its rules and its connections have gone", {
    tags: mode === "iptables" ? ["long"] : [],
  }, async () => {
    const web = await kept(lab, lab.podOnB, { annotations: { ...KEEP, ...MAGLEV } });
    const proxy = await KubeProxy.start(lab.nodeA, store, { mode });
    await proxy.sync();
    const socket = await hold(lab.outside, web.loadBalancerIP(ipv4), 80, {});
    const first = await socket.ask();

    const restartFinds = async (cause: RegExp) => {
      const flags = ["--healthz-bind-address=127.0.0.1:1", "--metrics-bind-address="];
      const agent = lab.spawnAgent(lab.nodeA, withKey(...flags));
      await agent.logged(cause);
      expect(await socket.ask()).toEqual(first);
      return agent;
    };
    await (await restartFinds(/not picked up: .*kube-proxy/)).stop();
    await proxy.stop();
    await KubeProxy.cleanup(lab.nodeA);
    await restartFinds(/not picked up: conntrack still carries a connection to 203/);
    await socket.reset();
    await picksUp({ nodes: [lab.nodeA] });
  });
});
