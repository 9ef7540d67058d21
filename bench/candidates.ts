/** Single nodes that are programmed, and whose proxy goes on running on the other CPU. */
import type { ApiServer } from "../test/lab/api/server.ts";
import { allowXdp, type CniName, FAST_PATH } from "../test/lab/network/network.ts";
import { moveToFirstCpu } from "./cpus.ts";
import type { Forwarder } from "./forwarding.ts";
import { CANDIDATES, overVxlan, WITH_XDP } from "./names.ts";
import { progress } from "./progress.ts";
import { at } from "./samples.ts";
import { PROXIES, type ProxyName, Testbed } from "./testbed.ts";

const XDP = "--xdp=on";

export async function programmed(
  name: ProxyName,
  api: ApiServer,
  flags: readonly string[] = [],
  cni?: CniName,
): Promise<Testbed> {
  progress(`Programming a node with ${name}`);
  const testbed = await Testbed.open(api, cni);
  if (flags.includes(XDP)) await allowXdp(testbed.lab.router, testbed.lab.nodeA);
  await testbed.start(name, api, flags);
  await moveToFirstCpu(testbed.pid);
  return testbed;
}

export async function openForwarders(api: ApiServer, services: number): Promise<Forwarder[]> {
  const forwarders: Forwarder[] = [{ name: CANDIDATES.floor, testbed: await Testbed.open(), by: "route" }];
  const add = async (
    name: string,
    proxy: ProxyName,
    flags: readonly string[] = [],
    cni?: CniName,
  ): Promise<void> => {
    const by = flags.includes(XDP) ? "xdp" : "proxy";
    forwarders.push({ name: at(name, services), testbed: await programmed(proxy, api, flags, cni), by });
  };
  for (const proxy of PROXIES) await add(proxy, proxy);
  await add(CANDIDATES.fast, "Fairlead", FAST_PATH);
  const xdp = [XDP, "--conntrack-tcp-be-liberal"];
  await add(WITH_XDP, "Fairlead", xdp);
  await add(overVxlan("nftables"), "nftables", [], "bridge");
  await add(overVxlan(WITH_XDP), "Fairlead", xdp, "bridge");
  return forwarders;
}
