/** Pods on a bridge, nodes joined by VXLAN, and masquerade, as flannel sets them up. */
import { inPodRange, podRangeOf } from "../addresses.ts";
import { type Cni, firewall } from "./cni.ts";
import { addAddresses, addDefaultRoutes, addLinkLocal, settle } from "./links.ts";
import type { Node } from "./node.ts";

const MTU = 1450;
const OVERLAY = "flannel.1";

const overlayMac = (node: Node) => `02:00:00:00:${node.index.toString(16).padStart(2, "0")}:00`;
const bridgeMac = (node: Node) => `02:00:00:00:${node.index.toString(16).padStart(2, "0")}:01`;

function routesTo(node: Node, other: Node): string[] {
  return node.families.flatMap(({ name }) => {
    const gateway = inPodRange(other.index, 0)[name];
    return [
      `neighbour add ${gateway} lladdr ${overlayMac(other)} dev ${OVERLAY} nud permanent`,
      `route add ${podRangeOf(other.index)[name]} via ${gateway} dev ${OVERLAY} onlink`,
    ];
  });
}

export const bridge: Cni = {
  async setUp(node, others) {
    const vxlan = `type vxlan id 1 local ${node.addresses.IPv4} dev eth0 dstport 8472 nolearning`;
    await node.ip(
      `link add cni0 address ${bridgeMac(node)} mtu ${MTU} up type bridge mcast_snooping 0`,
      ...addAddresses(node, "cni0", inPodRange(node.index, 1), "linkBits"),
      ...addLinkLocal(node, "cni0", "fe80::1"),
      `link add ${OVERLAY} address ${overlayMac(node)} mtu ${MTU} up ${vxlan}`,
      ...addAddresses(node, OVERLAY, inPodRange(node.index, 0), "bits"),
      ...others.flatMap((other) => routesTo(node, other)),
    );
    const masquerade = firewall(
      (ip, pods, family) => `
        ${ip} saddr ${pods} ${ip} daddr ${pods} return
        ${ip} saddr ${pods} masquerade fully-random
        ${ip} daddr ${podRangeOf(node.index)[family]} return
        ${ip} daddr ${pods} masquerade fully-random`,
    );
    await Promise.all([
      node.nft(masquerade),
      ...others.map((other) =>
        node.run("bridge", "fdb", "add", overlayMac(other), "dev", OVERLAY, "dst", other.addresses.IPv4),
      ),
    ]);
  },

  async attach(pod) {
    const { node, veth } = pod;
    await node.ip(
      `link add ${veth} mtu ${MTU} type veth peer name eth0 address ${pod.mac} mtu ${MTU} netns ${pod.namespace}`,
      `link set ${veth} master cni0 up`,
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
