/** Pods on a bridge in hairpin mode, and masquerade, as flannel sets them up. */
import { inPodRange, podRangeOf } from "../addresses.ts";
import { firewall, type PodWiring } from "./cni.ts";
import { addAddresses, addDefaultRoutes, addLinkLocal, settle } from "./links.ts";
import type { Node } from "./node.ts";

const bridgeMac = (node: Node) => `02:00:00:00:${node.index.toString(16).padStart(2, "0")}:01`;

export const bridge: PodWiring = {
  overlay: "vxlan",

  setUp: (node, mtu) =>
    node.ip(
      `link add cni0 address ${bridgeMac(node)} mtu ${mtu} up type bridge mcast_snooping 0`,
      ...addAddresses(node, "cni0", inPodRange(node.index, 1), "linkBits"),
      ...addLinkLocal(node, "cni0", "fe80::1"),
    ),

  rules: (node) =>
    firewall(
      (ip, pods, family) => `
        ${ip} saddr ${pods} ${ip} daddr ${pods} return
        ${ip} saddr ${pods} masquerade fully-random
        ${ip} daddr ${podRangeOf(node.index)[family]} return
        ${ip} daddr ${pods} masquerade fully-random`,
    ),

  async attach(pod, mtu) {
    const { node, veth } = pod;
    await node.ip(
      `link add ${veth} mtu ${mtu} type veth peer name eth0 address ${pod.mac} mtu ${mtu} netns ${pod.namespace}`,
      `link set ${veth} master cni0 up`,
      `link set ${veth} type bridge_slave hairpin on`,
    );
    await pod.ip(
      "link set eth0 up",
      ...addAddresses(pod, "eth0", pod.addresses, "linkBits"),
      ...addDefaultRoutes(pod, inPodRange(node.index, 1)),
      ...settle("eth0"),
    );
    await node.ip(...settle(veth, "cni0"));
  },
};
