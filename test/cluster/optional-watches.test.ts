/** What the agent follows only if it can or must: ServiceCIDRs, and other Nodes. */
import { afterAll, afterEach, beforeAll, describe, expect, it } from "vitest";
import { cidrOf } from "../../src/datapath/maps/layout.ts";
import { apiServerAddress, inExternalRange, serviceRange } from "../lab/addresses.ts";
import { type Call, FaultProxy, PROXY_PORT } from "../lab/api/proxy.ts";
import { ipv4 } from "../lab/family.ts";
import { useApiServer, useLab } from "../lab/fixtures.ts";
import { tablesOf } from "../lab/maps.ts";
import { serviceCidrObject } from "../lab/objects/build.ts";
import { TARGET_PORT } from "../lab/objects/service.ts";
import { slowdown, until } from "../lab/wait.ts";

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
  const ranged = () =>
    lab.service({
      externalIPs: [vip],
      backends: [lab.podOnB],
      annotations: { "fairlead/port-ranges": "8000-9000" },
    });
  const isServed = async (address = vip) =>
    (await lab.client.dial(address, TARGET_PORT, { timeout: 200 * slowdown })).backend === "pod-b";

  it("are watched only while a port range exists, which keeps off their addresses of every type", async () => {
    await start();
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

  it("are listed before a restarted agent changes a range", async () => {
    await start();
    const web = await ranged();
    await expect.poll(isServed, eventually).toBe(true);
    await lab.agent(lab.nodeA).stop();
    let servedMeanwhile: boolean | undefined;
    proxy.fault = async (call) => {
      if (!isOfAllNodes(call) || servedMeanwhile !== undefined) return;
      await new Promise((resolve) => setTimeout(resolve, 1500 * slowdown));
      servedMeanwhile = await isServed();
    };
    await start();
    await until("the list of Nodes", () => servedMeanwhile !== undefined);
    expect([servedMeanwhile, await isServed()]).toEqual([true, true]);
    await web.delete();
  });

  it("leave a range only its ClusterIP if they may not be listed", async () => {
    refuse(isOfAllNodes, 403);
    const agent = await start();
    const web = await ranged();
    await agent.logged(/port ranges are served only on ClusterIPs/);
    expect([await isServed(web.clusterIP(ipv4)), await isServed()]).toEqual([true, false]);
    await web.delete();
  });
});
