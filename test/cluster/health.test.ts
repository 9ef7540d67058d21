import { describe, expect, it } from "vitest";
import { addressPort, families, ipv4 } from "../lab/family.ts";
import { useApiServer, useLab } from "../lab/fixtures.ts";
import type { Host } from "../lab/host.ts";
import { KubeProxy } from "../lab/kube-proxy.ts";
import { nodeObject } from "../lab/objects/build.ts";
import type { HttpResponse } from "../lab/probe/types.ts";
import { until } from "../lab/wait.ts";

const store = useApiServer();
const lab = useLab({ store });
const twin = useLab({ store, agents: false });

/** What a client can tell from an answer, less the clock. */
function shape({ status, headers, body, error }: HttpResponse) {
  const { date, "content-length": length, ...rest } = headers;
  const timeless = (key: string, value: unknown) =>
    /^(lastUpdated|currentTime)$/.test(key) ? !Number.isNaN(Date.parse(String(value))) : value;
  return { status, error, headers: rest, body: body.startsWith("{") ? JSON.parse(body, timeless) : body };
}

/** Waits until kube-proxy gives the status, and expects the same answer of Fairlead. */
async function expectSame(url: string, status: number, weight?: number) {
  const settled = (host: Host) =>
    until(`${status} from ${url}`, async () => {
      const answer = await host.fetch(url);
      const counted =
        weight === undefined || answer.headers["x-load-balancing-endpoint-weight"] === `${weight}`;
      // A server that is just closing resets the connection.
      return answer.status === status && counted && answer.error !== "ECONNRESET" && answer;
    });
  expect(shape(await settled(lab.nodeA))).toEqual(shape(await settled(twin.nodeA)));
}

/** Each series of a /metrics page, without its value. */
async function series(host: Host, pattern: RegExp) {
  const { body } = await host.fetch("http://127.0.0.1:10249/metrics");
  const lines = body.split("\n").filter((line) => pattern.test(line) && !/^# HELP|nftables/.test(line));
  const sorted = (labels: string) => `{${labels.slice(1, -1).split(",").sort()}}`;
  return lines.map((line) =>
    line.startsWith("#") ? line : line.replace(/ \S+$/, "").replace(/\{.*\}/, sorted),
  );
}

describe("beside the real kube-proxy", () => {
  it("answers /healthz and /livez as it does, also while the Node is about to go", async () => {
    await KubeProxy.start(twin.nodeA, store);
    const url = (path: string) => `http://${lab.nodeA.address(ipv4)}:10256${path}`;
    await lab.service();
    await until("both families", async () => (await twin.nodeA.fetch(url("/healthz"))).body.includes("IPv6"));
    await expectSame(url("/healthz"), 200);
    await expectSame(url("/livez"), 200);
    await expectSame(url("/other"), 404);
    await expectSame("http://127.0.0.1:10249/healthz", 200);

    const node = nodeObject(lab.nodeA);
    const taints = [{ key: "ToBeDeletedByClusterAutoscaler", effect: "NoSchedule" }];
    await store.apply({ ...node, spec: { ...(node.spec as object), taints } });
    await expectSame(url("/healthz"), 503);
    await expectSame(url("/livez"), 200);
    await store.apply(node);
    await expectSame(url("/healthz"), 200);
  });

  it("names its own mode at /proxyMode", async () => {
    const [ours, theirs] = await Promise.all(
      [lab, twin].map(({ nodeA }) => nodeA.fetch("http://127.0.0.1:10249/proxyMode")),
    );
    expect(shape(ours as HttpResponse)).toEqual({ ...shape(theirs as HttpResponse), body: "fairlead" });
  });

  it.each(families)("answers a healthCheckNodePort as it does, $name", async (family) => {
    const web = await lab.service({ type: "LoadBalancer", externalTrafficPolicy: "Local" });
    const url = `http://${addressPort(lab.nodeA.address(family), web.healthCheckNodePort)}/any/path?x=1`;
    const draining = { host: lab.podOnA, conditions: { ready: false, serving: true, terminating: true } };
    await web.setBackends([lab.podOnA, lab.client, lab.podOnB]);
    await expectSame(url, 200, 2);
    await web.setBackends([draining, lab.podOnB]);
    await expectSame(url, 503, 0);
    await web.delete();
    await expectSame(url, 0);
  });

  it("serves its mode-independent metrics under the same names, labels and buckets", async () => {
    const web = await lab.service({
      type: "NodePort",
      externalTrafficPolicy: "Local",
      backends: [lab.podOnB],
    });
    const annotations = { "endpoints.kubernetes.io/last-change-trigger-time": new Date().toISOString() };
    const [, ...slices] = web.objects();
    await lab.apply(...slices.map((slice) => ({ ...slice, metadata: { ...slice.metadata, annotations } })));
    await web.setBackends([lab.podOnB, lab.nodeB]);

    const pattern = /^(# TYPE )?kubeproxy_/;
    const programmed = 'kubeproxy_network_programming_duration_seconds_count{ip_family="IPv6"}';
    await until("kube-proxy", async () => (await series(twin.nodeA, pattern)).includes(programmed));
    const ours = await series(lab.nodeA, pattern);
    expect((await series(twin.nodeA, pattern)).filter((line) => !ours.includes(line))).toEqual([]);
    const generic =
      /^(# TYPE )?(process_|rest_client_request_duration.*GET|rest_client_requests_total.*"200")/;
    expect(await series(twin.nodeA, generic)).toEqual(
      expect.arrayContaining(await series(lab.nodeA, generic)),
    );

    const values = await lab.agent(lab.nodeA).metrics();
    expect(values.get(programmed)).toBe(1);
    expect(
      values.get(
        'kubeproxy_sync_proxy_rules_no_local_endpoints_total{ip_family="IPv4",traffic_policy="external"}',
      ),
    ).toBe(2);
    expect(values.get("kubeproxy_sync_proxy_rules_endpoint_changes_pending")).toBe(0);
  });
});

it("goes on answering beside slow and oversized requests", async () => {
  const address = lab.nodeA.address(ipv4);
  const slow = await Promise.all(
    Array.from({ length: 700 }, () => lab.outside.open(address, 10256, { timeout: 5000 })),
  );
  await Promise.all(slow.map((socket) => socket.send({ text: "GET /healthz HTTP/1.1\r\nX: " })));
  expect(await lab.outside.fetch(`http://${address}:10256/${"x".repeat(10_000)}`)).toMatchObject({
    status: 431,
  });
  expect(await lab.outside.fetch(`http://${address}:10256/healthz`)).toMatchObject({ status: 200 });
  const open = () => lab.nodeA.run("ss", "-Htn", "state", "established", "sport", "10256");
  await until("the slow requests to be cut off", async () => (await open()) === "");
});

describe("Events", () => {
  type Event = { reason: string; message: string; type: string; involvedObject: { uid: string } };
  const eventsOf = (name: string, count = 1) =>
    until(`an Event on ${name}`, async () => {
      const path = `/api/v1/namespaces/default/events?fieldSelector=source=fairlead,involvedObject.name=${name}`;
      const { items } = await store.client.get<{ items: Event[] }>(path);
      return items.length >= count && items;
    });

  it("tell the loser of a frontend, once for all nodes", async () => {
    const first = await lab.service({
      name: "a-first",
      families: [ipv4],
      externalIPs: true,
      ports: [{ port: 80, protocol: "TCP" }],
    });
    await lab.service({ name: "b-second", families: [ipv4], externalIPs: [first.externalIP(ipv4)] });
    await Promise.all(lab.nodes.map((node) => lab.agent(node).logged(/FrontendConflict/)));
    const { metadata } = await store.client.get<{ metadata: { uid: string } }>(
      "/api/v1/namespaces/default/services/b-second",
    );
    expect(await eventsOf("b-second")).toMatchObject([
      {
        type: "Warning",
        reason: "FrontendConflict",
        message: expect.stringContaining(
          `${first.externalIP(ipv4)}:80/tcp is not served: Service default/a-first holds it`,
        ),
        involvedObject: { uid: metadata.uid },
      },
    ]);
  });

  it("tell why source ranges cannot be read", async () => {
    const web = await lab.service({
      type: "NodePort",
      annotations: { "fairlead/source-ranges": "10.0.0.0/33" },
    });
    expect(await eventsOf(web.name)).toMatchObject([
      { reason: "InvalidAnnotation", message: expect.stringContaining('"10.0.0.0/33" is not a CIDR') },
    ]);
  });

  it("tell of a healthCheckNodePort that is taken, which is served once it is free", async () => {
    const squatter = await lab.nodeB.serve(32700, { protocol: "TCP" });
    const web = await lab.service({
      type: "LoadBalancer",
      externalTrafficPolicy: "Local",
      healthCheckNodePort: 32700,
    });
    expect(await eventsOf(web.name)).toMatchObject([
      { message: expect.stringMatching(/^On node-b: .*32700.*in use/) },
    ]);
    await squatter.close();
    await until("the port", async () => (await lab.nodeB.fetch("http://127.0.0.1:32700/")).status === 503);
  });
});

describe("an agent that is set up wrongly", () => {
  const restart = async (...flags: string[]) => {
    await lab.agent(lab.nodeB).stop();
    return lab.startAgent(lab.nodeB, { flags });
  };

  it("says that no Node has its name", async () => {
    const agent = await restart("--hostname-override=node-x");
    expect((await agent.logged(/No Node is named node-x/)).level).toBe("warn");
  });

  it("serves while its metrics port is taken, and takes the port once it is free", async () => {
    const squatter = await lab.nodeB.serve(10250, { protocol: "TCP" });
    const agent = await restart("--metrics-bind-address=127.0.0.1:10250");
    await agent.logged(/Cannot listen on 127.0.0.1:10250/);
    await squatter.close();
    await until(
      "the port",
      async () => (await lab.nodeB.fetch("http://127.0.0.1:10250/proxyMode")).status === 200,
    );
    await agent.stop();
  });
});
