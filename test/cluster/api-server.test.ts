/** @module-tag ci */
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { V1EndpointSlice, V1Service } from "@kubernetes/client-node";
import { afterAll, afterEach, beforeAll, beforeEach, describe, expect, it } from "vitest";
import { type ApiTuning, apiSource, connect } from "../../src/sources/api/source.ts";
import { apiServerAddress, inServiceRange } from "../lab/addresses.ts";
import { FaultProxy, PROXY_PORT } from "../lab/api/proxy.ts";
import { ipv4 } from "../lab/family.ts";
import { useApiServer, useLab } from "../lab/fixtures.ts";
import { tablesOf } from "../lab/maps.ts";
import { serviceObject, sliceObject } from "../lab/objects/build.ts";
import { bulkService } from "../lab/objects/bulk.ts";
import type { Service } from "../lab/objects/service.ts";
import { startTraffic } from "../lab/traffic.ts";
import { slowdown, until } from "../lab/wait.ts";
import { testContext } from "../unit/sources-support/context.ts";

// With no cache, a compaction of etcd expires versions at once. The tests write the `kubernetes` slice.
const store = useApiServer(["--watch-cache=false", "--endpoint-reconciler-type=none"]);
const lab = useLab({ store, agents: false, ipv6: false });
let proxy: FaultProxy;
beforeAll(async () => {
  proxy = await FaultProxy.start(store);
});
afterEach(() => proxy.mend());
afterAll(() => proxy.close());

const SERVICES = "/api/v1/services";
const agent = () => lab.agent(lab.nodeA);
const list = async <T>(path: string) => (await store.client.get<{ items: T[] }>(path)).items;
const callsSince = (start: number, resource: string) =>
  proxy.calls.filter((call) => call.at >= start && call.resource === resource);

function inPod(host = apiServerAddress, port = PROXY_PORT) {
  const env = { KUBERNETES_SERVICE_HOST: host, KUBERNETES_SERVICE_PORT: String(port) };
  return { ...store.inCluster(), env };
}

async function compact(): Promise<void> {
  // A watch can resume from just before the compacted revision, so move on by two.
  for (const step of ["1", "2"])
    await store.apply({ apiVersion: "v1", kind: "Namespace", metadata: { name: "tick", labels: { step } } });
  const { metadata } = await store.client.get<V1Service>(`${SERVICES}?limit=1`);
  const body = JSON.stringify({ revision: metadata?.resourceVersion });
  await store.host.run(
    "curl",
    "-fsS",
    "--noproxy",
    "*",
    "-d",
    body,
    "http://127.0.0.1:2379/v3/kv/compaction",
  );
}

/** The backends of each ClusterIP and port. */
function inMaps(): Record<string, string[]> {
  const tables = tablesOf(lab.nodeA);
  const backends = [...tables.backends.entries()].filter(([, entry]) => entry.inClusterSet);
  const frontends = [...tables.frontends.entries()].filter(([key]) => key.match === "address");
  return Object.fromEntries(
    frontends.map(([{ addr, port, protocol }, { service }]) => [
      `${addr}:${port}/${protocol}`,
      backends
        .flatMap(([key]) => (key.service === service ? [`${key.endpoint.addr}:${key.endpoint.port}`] : []))
        .sort(),
    ]),
  );
}

async function inCluster(): Promise<Record<string, string[]>> {
  const slices = await list<V1EndpointSlice>("/apis/discovery.k8s.io/v1/endpointslices");
  const backends = (service: string | undefined, port: string | undefined) =>
    slices
      .filter((slice) => slice.metadata?.labels?.["kubernetes.io/service-name"] === service)
      .flatMap(({ endpoints, ports }) =>
        (ports ?? [])
          .filter(({ name }) => name === port)
          .flatMap((target) => (endpoints ?? []).map(({ addresses }) => `${addresses[0]}:${target.port}`)),
      );
  return Object.fromEntries(
    (await list<V1Service>(SERVICES)).flatMap(({ metadata, spec }) =>
      (spec?.ports ?? []).map(({ name, port, protocol }) => [
        `${spec?.clusterIP}:${port}/${protocol?.toLowerCase()}`,
        backends(metadata?.name, name).sort(),
      ]),
    ),
  );
}

async function converged(): Promise<void> {
  await expect.poll(inMaps, { timeout: 30_000 * slowdown }).toEqual(await inCluster());
}

/** Makes a Service, and does not wait for the agent. */
async function addService() {
  const name = `added-${store.allocator.serial()}`;
  const ports = [{ name: "web", port: 80, protocol: "TCP" }];
  const objects = [
    serviceObject(name, { clusterIP: store.allocator.clusterIP().IPv4, ports }),
    sliceObject(name, ipv4, ports, [{ addresses: [lab.podOnB.address(ipv4)] }]),
  ];
  await store.apply(...objects);
  return { name, objects };
}

describe("an agent with traffic", () => {
  let web: Service;
  let stopTraffic: Awaited<ReturnType<typeof startTraffic>>;
  beforeAll(async () => {
    await lab.startAgent(lab.nodeA, inPod());
    web = await lab.service({ type: "NodePort", backends: [lab.podOnA, lab.podOnB] });
  });
  beforeEach(async () => {
    stopTraffic = await startTraffic(lab, web);
  });
  afterEach(async () => {
    const { requests, faults } = await stopTraffic();
    expect(faults).toEqual([]);
    expect(requests).toBeGreaterThan(0);
  });
  afterAll(() => agent().stop());

  it("lists again when compaction has taken the changes that it missed", async () => {
    const gone = await addService();
    await converged();
    proxy.fail();
    await store.delete(...gone.objects);
    await addService();
    await compact();
    proxy.mend();
    await converged();
    await agent().logged(/The watch of services has expired/);
  });

  it("waits as long as a 429 asks", async () => {
    await proxy.watch("services");
    const start = performance.now();
    proxy.fault = ({ resource, response }) => {
      if (resource !== "services") return;
      response.writeHead(429, { "Retry-After": "2" }).end();
      proxy.mend();
    };
    await addService();
    await converged();
    proxy.cut("services");
    await addService();
    await converged();
    const [refused, next] = callsSince(start, "services");
    expect(refused?.response.statusCode).toBe(429);
    expect(next?.at).toBeGreaterThanOrEqual((refused?.at ?? Infinity) + 2000);
  });

  it("loses no event to a line that was cut short", async () => {
    const watch = await proxy.watch("services");
    watch.pass = (chunk) => {
      watch.pass = () => {};
      watch.response.end(chunk.subarray(0, 40));
    };
    await addService();
    await converged();
    await agent().logged(/ended in the middle of a line/);
  });

  it("takes up a rotated token", async () => {
    const { tokens } = store.credentials;
    const file = join(store.credentials.serviceAccount("fairlead"), "token");
    proxy.fault = ({ request: { headers } }) => {
      if (headers.authorization === `Bearer ${tokens.fairlead}`) headers.authorization = "Bearer expired";
    };
    proxy.cut("services");
    await agent().logged(/answered 401.*Check the agent's credentials/);
    writeFileSync(file, tokens.admin);
    await addService();
    await converged();
  });

  it.each(["watching", "cut off"])("follows a Service made again under its name while %s", async (state) => {
    const { name, objects } = await addService();
    await converged();
    if (state === "cut off") proxy.fail();
    await store.delete(...objects);
    const ports = [{ name: "other", port: 81, protocol: "UDP" }];
    await store.apply(
      serviceObject(name, { clusterIP: store.allocator.clusterIP().IPv4, ports }),
      sliceObject(name, ipv4, ports, [{ addresses: [lab.podOnA.address(ipv4)] }]),
    );
    if (state === "cut off") await compact();
    proxy.mend();
    await converged();
  });

  it("backs off while the server restarts, and then catches up", async () => {
    await addService();
    await converged();
    const start = performance.now();
    await store.stop();
    await until("two attempts", () => callsSince(start, "services").length >= 2);
    expect((await agent().health()).status).toBe(200);
    await store.resume();
    await addService();
    await converged();
    const [first = 0, second = 0, third = 0] = callsSince(start, "services").map(({ at }) => at);
    expect(second - first).toBeGreaterThanOrEqual(490);
    expect(third - second).toBeGreaterThanOrEqual(990);
  }, 120_000);
});

// These need limits that no flag sets, so the source runs in this process.
describe("the source", () => {
  async function follow(tuning: Partial<ApiTuning>) {
    const context = testContext();
    const client = connect({ kubeconfig: store.credentials.kubeconfig("fairlead", proxy.localUrl) });
    await apiSource(client, { minBackoffMs: 10, maxBackoffMs: 50, ...tuning })(context);
    return context;
  }

  it("leaves a connection that has gone silent, and misses nothing", async () => {
    const context = await follow({ silenceMs: 1000 * slowdown });
    const watch = await proxy.watch("services");
    watch.pass = () => {};
    const { name } = await addService();
    await until("the new Service", () => context.ports()[name]);
    expect(watch.response.destroyed).toBe(true);
  });

  it("keeps its records through a long outage, and its pauses stop growing", async () => {
    const context = await follow({});
    const before = context.ports();
    const start = performance.now();
    proxy.fail();
    const { name } = await addService();
    // Doubling without a limit, these would take hours.
    await until("20 attempts", () => callsSince(start, "services").length >= 20);
    expect(context.ports()).toEqual(before);
    proxy.mend();
    await until("the new Service", () => context.ports()[name]);
  });

  it("starts over when a list expires between pages", async () => {
    const [gone] = [await addService(), await addService()];
    const start = performance.now();
    proxy.fault = async ({ resource, query }) => {
      if (resource !== "services" || !query.has("continue")) return;
      proxy.mend();
      await store.delete(...gone.objects);
      await compact();
    };
    const context = await follow({ pageSize: 2 });
    expect(callsSince(start, "services").map(({ response }) => response.statusCode)).toContain(410);
    const names = (await list<V1Service>(SERVICES)).map(({ metadata }) => metadata?.name);
    expect(Object.keys(context.ports()).sort()).toEqual(names.sort());
  });
});

describe("an agent that starts", () => {
  afterEach(() => agent().stop("SIGKILL"));

  it("names each verb and resource that RBAC refuses", async () => {
    lab.spawnAgent(lab.nodeA, { source: ["--kubeconfig", store.credentials.kubeconfig("nobody")] });
    for (const resource of ["services", "endpointslices", "nodes"]) {
      const { msg } = await agent().logged(new RegExp(`Cannot list ${resource}`));
      expect(msg).toContain(`Grant "list" on "${resource}" in the agent's ClusterRole.`);
    }
  });

  it("serves and prunes Services with kube-proxy's own role, and keeps the hostPorts that it cannot follow", async () => {
    await lab.startAgent(lab.nodeA);
    const [gone, hostPort] = [await addService(), await lab.hostPort({ pod: lab.podOnA })];
    await agent().stop();
    await store.delete(...gone.objects);
    const source = ["--kubeconfig", store.credentials.kubeconfig("system:kube-proxy")];
    await lab.startAgent(lab.nodeA, { source });
    await agent().idle();
    expect(inMaps()).toEqual(await inCluster());
    expect(await lab.outside.dial(lab.nodeA.address(ipv4), hostPort.port)).toMatchObject({
      backend: "pod-a",
    });
    expect(agent().complaints).toMatchObject([
      {
        level: "warn",
        msg: expect.stringMatching(/hostPorts are not followed.*Grant "list" and "watch" on "pods"/),
      },
    ]);
  });

  it("gets its token from a credential plugin", async () => {
    const kubeconfig = store.credentials.kubeconfig("nobody");
    const config = JSON.parse(readFileSync(kubeconfig, "utf8"));
    const credential = JSON.stringify({ status: { token: store.credentials.tokens.fairlead } });
    config.users[0].user = { exec: { command: "echo", args: [credential] } };
    writeFileSync(kubeconfig, JSON.stringify(config));
    await lab.startAgent(lab.nodeA, { source: ["--kubeconfig", kubeconfig] });
    expect(inMaps()).toEqual(await inCluster());
  });

  it("removes what was deleted meanwhile, but only once every first list has arrived", async () => {
    const gone = await addService();
    await (await lab.startAgent(lab.nodeA)).stop("SIGKILL");
    const before = inMaps();
    expect(before).toEqual(await inCluster());
    await store.delete(...gone.objects);

    proxy.fault = ({ resource, response }) => resource === "pods" && response.destroy();
    const start = performance.now();
    lab.spawnAgent(lab.nodeA, inPod());
    for (const resource of ["services", "endpointslices", "nodes"])
      await agent().logged(new RegExp(`Listed ${resource}`));
    const tried = callsSince(start, "pods").length;
    await until("another list of pods", () => callsSince(start, "pods").length > tried);
    expect(inMaps()).toEqual(before);
    proxy.mend();
    await converged();
  });

  it("writes an Event for a Service that a full map leaves out", async () => {
    await lab.startAgent(lab.nodeA, { flags: ["--max-backends=32"] });
    const big = bulkService(0, 40);
    await store.apply(...big);
    const events = () =>
      list<{ involvedObject: { name: string } }>("/api/v1/events?fieldSelector=reason=MapFull");
    const event = await until("the Event", async () =>
      (await events()).find(({ involvedObject }) => involvedObject.name === big[0]?.metadata.name),
    );
    await store.delete(...big);
    expect(event).toMatchObject({
      type: "Warning",
      involvedObject: { kind: "Service" },
      message: expect.stringMatching(/^On node-a: .* is full .* Raise --max-backends\.$/),
    });
  });
});

describe("an agent that dials the `kubernetes` Service", () => {
  const clusterIP = inServiceRange(1).IPv4;
  const frontend = `${clusterIP}:443/tcp`;
  const slice = (...addresses: string[]) =>
    sliceObject(
      "kubernetes",
      ipv4,
      [{ name: "https", port: PROXY_PORT, protocol: "TCP" }],
      addresses.map((address) => ({ addresses: [address] })),
    );

  beforeAll(async () => {
    await store.apply(slice(apiServerAddress));
    // Something must have served the ClusterIP before.
    await (await lab.startAgent(lab.nodeA)).stop();
    await lab.startAgent(lab.nodeA, inPod(clusterIP, 443));
  });

  it.each(["a cut connection", "a restart"])("recovers from no endpoints and %s", async (mishap) => {
    await store.apply(slice());
    await converged();
    expect(await lab.client.dial(clusterIP, 443)).toEqual({ error: "ECONNREFUSED" });
    if (mishap === "a restart") {
      await agent().stop("SIGKILL");
      await lab.startAgent(lab.nodeA, inPod(clusterIP, 443));
    }
    proxy.cut();
    await store.apply(slice(apiServerAddress));
    await converged();
  });

  it("recovers from a cut connection while that Service is gone", async () => {
    // The server would make a deleted one again at a time of its own. To the agent, this is a deletion.
    const hide = (value: string | null) =>
      store.client.request(
        "PATCH",
        "/api/v1/namespaces/default/services/kubernetes",
        { metadata: { labels: { "service.kubernetes.io/service-proxy-name": value } } },
        "application/merge-patch+json",
      );
    await hide("other");
    await until("the frontend to go", () => !(frontend in inMaps()));
    proxy.cut();
    await hide(null);
    await converged();
  });
});
