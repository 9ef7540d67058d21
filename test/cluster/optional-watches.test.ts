/** What the agent follows only if it can or must: ServiceCIDRs, and other Nodes. */
import { afterAll, afterEach, beforeAll, describe, expect, it } from "vitest";
import { cidrOf } from "../../src/datapath/maps/layout.ts";
import { apiServerAddress, inExternalRange, serviceRange } from "../lab/addresses.ts";
import { type Call, FaultProxy, PROXY_PORT } from "../lab/api/proxy.ts";
import { ipv4 } from "../lab/family.ts";
import { useApiServer, useLab } from "../lab/fixtures.ts";
import { tablesOf } from "../lab/maps.ts";
import { nodeObject, serviceCidrObject } from "../lab/objects/build.ts";
import { TARGET_PORT } from "../lab/objects/service.ts";
import { slowdown } from "../lab/wait.ts";

const store = useApiServer();
const lab = useLab({ store, agents: false, ipv6: false });
const eventually = { timeout: 20_000 * slowdown };
let proxy: FaultProxy;

const start = () =>
  lab.startAgent(lab.nodeA, {
    ...store.inCluster(),
    env: { KUBERNETES_SERVICE_HOST: apiServerAddress, KUBERNETES_SERVICE_PORT: String(PROXY_PORT) },
  });

function refuse(isMeant: (call: Call) => boolean, code: number): void {
  proxy.fault = (call) =>
    isMeant(call) && call.response.writeHead(code).end(JSON.stringify({ code, message: "no" }));
}

beforeAll(async () => {
  proxy = await FaultProxy.start(store);
});
afterEach(async () => {
  proxy.mend();
  await lab.agent(lab.nodeA).stop();
});
afterAll(() => proxy.close());

describe("ServiceCIDRs", { tags: ["ci"] }, () => {
  const cidrs = () => Array.from(tablesOf(lab.nodeA).svc_cidrs.entries(), ([key]) => cidrOf(key)).sort();
  const FIRST = Object.values(serviceRange);

  it("are followed, and forgotten while they may not be", async () => {
    await start();
    await store.apply(serviceCidrObject("more", ["10.112.0.0/24"]));
    await expect.poll(cidrs, eventually).toEqual(["10.112.0.0/24", ...FIRST]);
    refuse(({ resource }) => resource === "servicecidrs", 403);
    proxy.cut("servicecidrs");
    await expect.poll(cidrs, eventually).toEqual([]);
    proxy.mend();
    await expect.poll(cidrs, eventually).toEqual(["10.112.0.0/24", ...FIRST]);
  });

  it.each([
    [403, /may not follow servicecidrs.*Grant/, 1],
    [404, /has no servicecidrs/, 0],
  ])("are done without if the server answers %i, and all else works", async (code, message, complaints) => {
    refuse(({ resource }) => resource === "servicecidrs", code);
    const agent = await start();
    const web = await lab.service({ backends: [lab.podOnB] });
    expect(await lab.client.dial(web.clusterIP(ipv4), 80)).toMatchObject({ backend: "pod-b" });
    expect(await lab.client.dial(web.clusterIP(ipv4), 81)).toEqual({ error: "ECONNREFUSED" });
    await agent.logged(message);
    expect(agent.complaints.filter((entry) => /servicecidrs/.test(JSON.stringify(entry)))).toHaveLength(
      complaints,
    );
    expect(cidrs()).toEqual([]);
  });
});

describe("other Nodes", { tags: ["ci"] }, () => {
  const isOfAllNodes = ({ resource, query }: Call) => resource === "nodes" && !query.has("fieldSelector");
  const openWatches = () =>
    proxy.calls.filter((call) => isOfAllNodes(call) && !call.response.destroyed).length;
  const vip = inExternalRange(250).IPv4;
  const ranged = (address = vip) =>
    lab.service({
      externalIPs: [address],
      backends: [lab.podOnB],
      annotations: { "fairlead/port-ranges": "8000-9000" },
    });
  const isServed = async (address = vip) =>
    (await lab.client.dial(address, TARGET_PORT, { timeout: 200 * slowdown })).backend === "pod-b";

  it("are watched while a Service has failover", async () => {
    await start();
    const web = await lab.service({
      annotations: { "fairlead/failover": "false" },
    });
    expect(openWatches()).toBe(0);
    await web.update({ annotations: { "fairlead/failover": "true" } });
    await expect.poll(openWatches, eventually).toBe(1);
    await web.delete();
    await expect.poll(openWatches, eventually).toBe(0);
    proxy.calls.length = 0;
  });

  it("are watched only while a port range exists, which keeps off their addresses of every type", async () => {
    await start();
    await lab.service({ annotations: { "fairlead/port-ranges": "many" } });
    expect(proxy.calls.filter(isOfAllNodes)).toEqual([]);
    const web = await ranged();
    await expect.poll(isServed, eventually).toBe(true);
    const status = { addresses: [{ type: "Hostname", address: vip }] };
    const joining = { apiVersion: "v1", kind: "Node", metadata: { name: "node-c" }, status };
    await store.apply(joining);
    await expect.poll(isServed, eventually).toBe(false);
    await store.delete(joining);
    await expect.poll(isServed, eventually).toBe(true);
    expect(openWatches()).toBe(1);
    await web.delete();
    await expect.poll(openWatches, eventually).toBe(0);
  });

  it("hold up neither a restart nor the ranges that there are, while they cannot be listed", async () => {
    await start();
    const web = await ranged();
    await expect.poll(isServed, eventually).toBe(true);
    await lab.agent(lab.nodeA).stop();
    refuse(isOfAllNodes, 429);
    await start();
    const second = inExternalRange(251).IPv4;
    await web.update({ externalIPs: [vip, second] });
    expect([await isServed(), await isServed(second)]).toEqual([true, false]);
    proxy.mend();
    await expect.poll(() => isServed(second), eventually).toBe(true);
    await web.delete();
  });

  it("give a range no new address but its ClusterIP once they may not be followed", async () => {
    const agent = await start();
    const first = await ranged();
    await expect.poll(isServed, eventually).toBe(true);
    refuse(isOfAllNodes, 403);
    proxy.cut("nodes");
    await agent.logged(/port ranges get no new address but ClusterIPs/);
    const web = await ranged(inExternalRange(252).IPv4);
    expect([await isServed(web.clusterIP(ipv4)), await isServed(web.externalIP(ipv4))]).toEqual([
      true,
      false,
    ]);
    await Promise.all([first.delete(), web.delete()]);
  });

  it("do not lose a node its own address when its Node is deleted", async () => {
    await start();
    const [own, node] = [lab.nodeA.address(ipv4), nodeObject(lab.nodeA)];
    await lab.nodeA.backendServer(TARGET_PORT);
    const web = await ranged(own);
    await store.delete(node);
    await lab.agent(lab.nodeA).logged(/No Node is named/);
    await web.update({ externalIPs: [own, vip] });
    await expect.poll(isServed, eventually).toBe(true);
    expect(await lab.client.dial(own, TARGET_PORT)).toMatchObject({ backend: "node-a" });
    await Promise.all([store.apply(node), web.delete()]);
  });
});
