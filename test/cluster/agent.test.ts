import { afterEach, describe, expect, it } from "vitest";
import { roleBinding } from "../lab/api/credentials.ts";
import { ipv4, ipv6, protocols } from "../lab/family.ts";
import { useApiServer, useLab } from "../lab/fixtures.ts";
import { cnis } from "../lab/network/network.ts";
import { hostPortPaths, servicePaths } from "../lab/table.ts";
import { until } from "../lab/wait.ts";

const store = useApiServer();

describe("the agent", () => {
  const lab = useLab({ store, agents: false });
  afterEach(() =>
    lab
      .agent(lab.nodeA)
      .stop("SIGKILL")
      .then(() => {}),
  );

  it("is healthy only once it has programmed what was there before it", async () => {
    const web = await lab.service({ backends: [lab.podOnB] });
    // This user may list nothing yet, which holds the agent in its start-up.
    const agent = lab.spawnAgent(lab.nodeA, {
      source: ["--kubeconfig", store.credentials.kubeconfig("nobody")],
    });
    await until("the agent to be refused", () => agent.running && agent.complaints.length > 0);
    expect((await agent.health()).status).toBe(503);

    await store.apply(roleBinding("nobody"));
    await agent.healthy();
    for (const protocol of protocols) {
      expect(await lab.client.dial(web.clusterIP(ipv4), web.port, { protocol })).toMatchObject({
        backend: "pod-b",
      });
    }
  });

  it("serves /healthz to the network, and /metrics only to the node", async () => {
    await lab.startAgent(lab.nodeA);
    const node = `http://${lab.nodeA.address(ipv4)}`;
    expect(await lab.outside.fetch(`${node}:10256/healthz`)).toMatchObject({ status: 200 });
    expect(await lab.outside.fetch(`${node}:10249/metrics`)).toMatchObject({ error: "ECONNREFUSED" });
  });

  it("counts each sync in kube-proxy's histogram", async () => {
    const agent = await lab.startAgent(lab.nodeA);
    const syncs = async () => {
      const samples = [...(await agent.metrics())];
      const counts = samples.filter(([name]) =>
        name.startsWith("kubeproxy_sync_proxy_rules_duration_seconds_count"),
      );
      return counts.reduce((sum, [, count]) => sum + count, 0);
    };
    const before = await syncs();
    expect(before).toBeGreaterThan(0);
    await lab.service({ backends: [lab.podOnA] });
    expect(await syncs()).toBeGreaterThan(before);
  });

  it("writes only structured logs, and ends cleanly on SIGTERM", async () => {
    const agent = await lab.startAgent(lab.nodeA);
    expect(await agent.stop()).toMatchObject({ code: 0 });
    expect(agent.logs).not.toEqual([]);
    for (const entry of agent.logs) {
      expect(entry).toMatchObject({
        level: expect.anything(),
        time: expect.anything(),
        msg: expect.any(String),
      });
    }
    expect(agent.complaints).toEqual([]);
  });

  it("uses its service account when it has no kubeconfig", async () => {
    await lab.startAgent(lab.nodeA, store.inCluster());
    const web = await lab.service({ backends: [lab.podOnB] });
    expect(await lab.client.dial(web.clusterIP(ipv6), web.port)).toMatchObject({ backend: "pod-b" });
  });

  it("serves the API server's own Service", async () => {
    await lab.startAgent(lab.nodeA);
    const curl = [
      "curl",
      "--silent",
      "--max-time",
      "10",
      "--noproxy",
      "*",
      "--cacert",
      store.credentials.certificateFile,
    ];
    expect(await lab.client.run(...curl, "https://10.96.0.1/livez")).toBe("ok");
  });

  it("follows changes again after the API server restarts", async () => {
    await lab.startAgent(lab.nodeA);
    const web = await lab.service({ backends: [lab.podOnA] });
    await store.stop();
    const during = await lab.client.dial(web.clusterIP(ipv4), web.port);
    await store.resume();
    expect(during).toMatchObject({ backend: "pod-a" });
    await web.setBackends([lab.podOnB]);
    expect(await lab.client.dial(web.clusterIP(ipv4), web.port)).toMatchObject({ backend: "pod-b" });
  });
});

describe.each(cnis)("%s nodes with IPv6 disabled", (cni) => {
  const lab = useLab({ cni, store, ipv6: false });

  it.each(protocols)("serve the IPv4 half of a dual-stack Service, %s", async (protocol) => {
    const web = await lab.service({
      type: "LoadBalancer",
      externalIPs: true,
      families: [ipv4, ipv6],
      backends: [lab.podOnB],
    });
    for (const path of servicePaths) {
      const answer = await path.from(lab).dial(...path.to(lab, web, ipv4), { protocol });
      expect(answer, path.name).toMatchObject({ backend: "pod-b" });
    }
  });

  it.each(protocols)("serve hostPorts, %s", async (protocol) => {
    const hostPort = await lab.hostPort({ pod: lab.podOnA });
    for (const path of hostPortPaths) {
      const answer = await path.from(lab).dial(...path.to(lab, hostPort, ipv4), { protocol });
      expect(answer, path.name).toMatchObject({ backend: "pod-a" });
    }
  });

  it("make no complaint", () => {
    expect(lab.nodes.flatMap((node) => lab.agent(node).complaints)).toEqual([]);
  });
});
