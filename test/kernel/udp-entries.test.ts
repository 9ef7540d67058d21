/**
 * The UDP flows that need the agent's help.
 * @module-tag ci
 */
import { setTimeout as sleep } from "node:timers/promises";
import { beforeAll, describe, expect, it } from "vitest";
import { Links } from "../../src/datapath/attach/links.ts";
import { Pins } from "../../src/datapath/state/pins.ts";
import { loadNative } from "../../src/native.ts";
import { ipv4 } from "../lab/family.ts";
import { useLab } from "../lab/fixtures.ts";
import { startAndKill } from "../lab/kill-at.ts";
import { openUdpFlows } from "../lab/open-flows.ts";
import { servicePaths } from "../lab/table.ts";

const paths = servicePaths.filter(({ name }) => /^(ClusterIP|NodePort of node-a from outside)/.test(name));

describe("a flow outside our zones", () => {
  const lab = useLab();
  const CLAIMED_PORT = 5300;
  beforeAll(() =>
    lab.nodeA.sh(`for tables in iptables ip6tables; do for chain in PREROUTING OUTPUT; do
      $tables -t raw -A $chain -p udp -m multiport --ports ${CLAIMED_PORT},${CLAIMED_PORT + 2000} -j CT --zone 7
    done; done`),
  );
  const inside = paths.filter(({ origin }) => origin !== "outside");
  const serviceOn = (port: number) =>
    lab.service({ backends: [lab.podOnB], ports: [{ port, targetPort: port + 2000, protocol: "UDP" }] });

  it.each([
    ["behind a CT rule", CLAIMED_PORT],
    ["on TFTP's port", 69],
  ])("%s leaves a backend that is removed or down, and no other flow is touched", async (_, port) => {
    const [web, other] = [await serviceOn(port), await serviceOn(port)];
    const [flows, others] = [await openUdpFlows(lab, web, inside), await openUdpFlows(lab, other, inside)];
    await web.setBackends([lab.podOnA]);
    await flows.expectBackend(lab.podOnA);
    await web.setBackends([{ host: lab.podOnA, conditions: { ready: false, serving: false } }, lab.podOnB]);
    await flows.expectBackend(lab.podOnB);
    await others.expectUnchanged();
  });

  it("does not cost the backend's other flows their entries, which late replies need", async () => {
    const web = await serviceOn(5400);
    const dial = (bindPort: number) =>
      lab.client.dial(web.clusterIP(ipv4), 5400, { protocol: "UDP", bindPort });
    for (const port of [CLAIMED_PORT, 5401]) expect(await dial(port)).toMatchObject({ backend: "pod-b" });
    await web.setBackends([lab.podOnA]);
    const entries = await lab.nodeA.run("conntrack", "--dump", "--proto=udp", "--orig-port-dst=5400");
    expect(entries.match(/(?<=sport=)\d+(?= dport=5400)/g)).toEqual(["5401"]);
  });

  it("is stopped when its frontend goes, though the backend serves on", async () => {
    const ports = [{ port: 69, targetPort: 2069, protocol: "UDP" as const }];
    const web = await lab.service({ externalIPs: true, backends: [lab.podOnB], ports });
    const external = servicePaths.filter(({ name }) => name.startsWith("externalIP"));
    const [flows, others] = [await openUdpFlows(lab, web, external), await openUdpFlows(lab, web, inside)];
    await web.update({ externalIPs: [] });
    await flows.expectUnanswered();
    await others.expectUnchanged();
  });

  it("is stopped when the source ranges no longer admit its client", async () => {
    const ports = [{ port: 69, targetPort: 2069, protocol: "UDP" as const }];
    const web = await lab.service({ type: "LoadBalancer", backends: [lab.podOnB], ports });
    const flows = await openUdpFlows(
      lab,
      web,
      servicePaths.filter(({ name }) => name.startsWith("load balancer IP")),
    );
    await web.update({ loadBalancerSourceRanges: ["192.0.2.0/24", "2001:db8:2::/64"] });
    await flows.expectUnanswered();
  });

  it("leaves it though the agent dies before it deletes the entry", async () => {
    const web = await serviceOn(CLAIMED_PORT);
    const flows = await openUdpFlows(lab, web, inside);
    await lab.agent(lab.nodeA).stop();
    await web.setBackends([lab.podOnA]);
    await startAndKill(lab, "forget 1");
    await flows.expectUnchanged();
    await lab.startAgent(lab.nodeA);
    await flows.expectBackend(lab.podOnA);
  });
});

describe("a flow that the slots have served", () => {
  const lab = useLab();

  it("stays put when its device gets a hook, and still follows its Service", async () => {
    const web = await lab.service({ type: "NodePort", backends: [lab.podOnA, lab.podOnB, lab.nodeB] });
    await lab.agent(lab.nodeA).stop();
    const links = new Links(loadNative(), new Pins(lab.nodeA.bpffs));
    for (const name of links.names()) if (name.startsWith("ingress-")) links.remove(name);
    // A kernel without TCX has filters.
    for (const device of ["eth0", lab.client.veth])
      await lab.nodeA.sh(`tc qdisc del dev ${device} clsact || true`);
    const flows = await openUdpFlows(lab, web, paths, 5);
    await lab.startAgent(lab.nodeA);
    await flows.expectUnchanged();
    await web.setBackends([lab.podOnB]);
    await flows.expectBackend(lab.podOnB);
  });
});

describe("a client that is silent for longer than a lookup lasts", () => {
  const lab = useLab({ agents: { flags: ["--conntrack-udp-timeout=1s"] } });

  it("keeps its backend, which may have been sending meanwhile", async () => {
    const web = await lab.service({ type: "NodePort", backends: [lab.podOnA] });
    const flows = await openUdpFlows(
      lab,
      web,
      paths.filter(({ origin }) => origin !== "node"),
      4,
    );
    await web.setBackends([lab.podOnA, lab.podOnB]);
    await sleep(1100);
    await flows.expectBackend(lab.podOnA);
  });
});
