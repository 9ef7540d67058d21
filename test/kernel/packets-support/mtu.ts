import { onTestFinished } from "vitest";
import type { Lab } from "../../lab/lab.ts";

export async function forgetMtus(lab: Lab): Promise<void> {
  const hosts = [lab.outside, ...lab.nodes, lab.client, lab.podOnA, lab.podOnB];
  await Promise.all(hosts.map((host) => host.sh("ip -4 route flush cache; ip -6 route flush cache")));
}

/**
 * br_netfilter joins a pod's IPv6 fragments and forgets how large they were, so they leave the node
 * too big however small the pod makes them. It does that with no Service involved as well.
 */
export async function keepIPv6Fragments(lab: Lab): Promise<void> {
  const set = async (value: number) => {
    await Promise.all(lab.nodes.map((node) => node.sysctl({ "bridge/bridge-nf-call-ip6tables": value })));
  };
  await set(0);
  onTestFinished(() => set(1));
}

/** Gives a function that tells how many packets the nodes' kernels have found too big to forward. */
export async function watchKernelTooBig(lab: Lab): Promise<() => Promise<number>> {
  const read = async () => {
    const texts = await Promise.all(
      lab.nodes.map((node) => node.run("nstat", "-asz", "IpFragFails", "Ip6FragFails")),
    );
    return [...texts.join("").matchAll(/FragFails +(\d+)/g)].reduce((sum, [, n]) => sum + Number(n), 0);
  };
  const before = await read();
  return async () => (await read()) - before;
}
