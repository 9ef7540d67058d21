import { fileURLToPath } from "node:url";
import { ipv4 } from "../../lab/family.ts";
import { bareEnv } from "../../lab/host.ts";
import type { Pod } from "../../lab/network/node.ts";
import { TARGET_PORT } from "../../lab/objects/service.ts";

const plugins = fileURLToPath(
  new URL("../../../.tools/containernetworking-plugins/usr/lib/cni", import.meta.url),
);

/** Has the real portmap plugin map a TCP hostPort over IPv4, as a runtime would at the pod's start. */
export async function runPortmap(pod: Pod, hostPort: number, settings: object = {}): Promise<void> {
  const sandbox = `/run/netns/${pod.namespace}`;
  const config = {
    cniVersion: "1.0.0",
    name: "lab",
    type: "portmap",
    ...settings,
    runtimeConfig: { portMappings: [{ hostPort, containerPort: TARGET_PORT, protocol: "tcp" }] },
    prevResult: {
      cniVersion: "1.0.0",
      interfaces: [{ name: "eth0", sandbox }],
      ips: [{ address: `${pod.address(ipv4)}/24`, interface: 0 }],
    },
  };
  const env = {
    CNI_COMMAND: "ADD",
    CNI_CONTAINERID: pod.name,
    CNI_NETNS: sandbox,
    CNI_IFNAME: "eth0",
    CNI_PATH: plugins,
  };
  await pod.node
    .spawn([`${plugins}/portmap`], { env: { ...bareEnv(), ...env } })
    .output(JSON.stringify(config));
}
