/** The agent follows the API server and the node as they change. */
import { describe, expect, it } from "vitest";
import { onLan } from "../lab/addresses.ts";
import { type Family, families, protocols } from "../lab/family.ts";
import { useApiServer, useLab } from "../lab/fixtures.ts";
import type { Host } from "../lab/host.ts";
import { addAddresses, addLinkLocal, settle } from "../lab/network/links.ts";
import { cnis } from "../lab/network/network.ts";

/** Who answers, or the error, for each family and protocol. Equal results count once. */
async function outcomes(client: Host, address: (family: Family) => string, port: number): Promise<string[]> {
  const dials = families.flatMap((family) =>
    protocols.map((protocol) => client.dial(address(family), port, { protocol })),
  );
  return [...new Set((await Promise.all(dials)).map((answer) => answer.error ?? answer.backend))];
}

const store = useApiServer();

describe.each(cnis)("%s", (cni) => {
  const lab = useLab({ cni, store });
  const nodeA = (family: Family) => lab.nodeA.address(family);

  it("follows a Service's backends, and lets go of it once it is deleted", async () => {
    const web = await lab.service({ type: "NodePort", backends: [lab.podOnA] });
    const answers = () => outcomes(lab.client, nodeA, web.nodePort);
    expect(await answers()).toEqual(["pod-a"]);
    await web.setBackends([lab.podOnB]);
    expect(await answers()).toEqual(["pod-b"]);
    await web.setBackends([]);
    expect(await answers()).toEqual(["ECONNREFUSED"]);
    await web.setBackends([lab.podOnA]);
    expect(await answers()).toEqual(["pod-a"]);
    await web.delete();
    await lab.nodeA.serve(web.nodePort);
    expect(await answers()).toEqual(["node-a"]);
  });

  it("follows a hostPort to a new pod, and lets go of it once the pod is deleted", async () => {
    const hostPort = await lab.hostPort({ pod: lab.podOnA });
    const answers = () => outcomes(lab.outside, nodeA, hostPort.port);
    expect(await answers()).toEqual(["pod-a"]);
    await hostPort.setPod(await lab.addPod(lab.nodeA, "replacement"));
    expect(await answers()).toEqual(["replacement"]);
    await hostPort.delete();
    await lab.nodeA.serve(hostPort.port);
    expect(await answers()).toEqual(["node-a"]);
  });

  it("uses every backend", async () => {
    const web = await lab.service({ backends: [lab.podOnA, lab.podOnB] });
    for (const family of families) {
      for (const protocol of protocols) {
        const dials = Array.from({ length: 40 }, () =>
          lab.client.dial(web.clusterIP(family), web.port, { protocol }),
        );
        const backends = new Set((await Promise.all(dials)).map((answer) => answer.error ?? answer.backend));
        expect(backends).toEqual(new Set(["pod-a", "pod-b"]));
      }
    }
  });

  it("hooks the veth of a pod that comes later", async () => {
    const web = await lab.service({ backends: [lab.podOnB] });
    const late = await lab.addPod(lab.nodeA);
    expect(await outcomes(late, (family) => web.clusterIP(family), web.port)).toEqual(["pod-b"]);
    await late.remove();
  });

  it("serves NodePorts on an address that comes later", async () => {
    const web = await lab.service({ type: "NodePort", backends: [lab.podOnB] });
    const extra = onLan(99);
    await lab.nodeB.ip(...addAddresses(lab.nodeB, "eth0", extra, "linkBits"));
    await lab.sync();
    expect(await outcomes(lab.outside, ({ name }) => extra[name], web.nodePort)).toEqual(["pod-b"]);
  });

  it("serves NodePorts on an uplink that comes later", async () => {
    const web = await lab.service({ type: "NodePort", backends: [lab.podOnB] });
    const near = { IPv4: "192.168.20.1", IPv6: "fd00:192:168:20::1" };
    const far = { IPv4: "192.168.20.2", IPv6: "fd00:192:168:20::2" };
    await lab.nodeA.ip(
      `link add eth1 up type veth peer name eth1 netns ${lab.outside.namespace}`,
      ...addAddresses(lab.nodeA, "eth1", near, "linkBits"),
      ...addLinkLocal(lab.nodeA, "eth1", "fe80::1"),
    );
    await lab.outside.ip(
      "link set eth1 up",
      ...addAddresses(lab.outside, "eth1", far, "linkBits"),
      ...settle("eth1"),
    );
    await lab.nodeA.ip(...settle("eth1"));
    await lab.sync();
    expect(await outcomes(lab.outside, ({ name }) => near[name], web.nodePort)).toEqual(["pod-b"]);
  });

  it("had nothing to complain of", () => {
    expect(lab.nodes.flatMap((node) => lab.agent(node).complaints)).toEqual([]);
  });
});
