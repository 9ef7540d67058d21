/** Single nodes that are programmed, and whose proxy goes on running on the other CPU. */
import type { ApiServer } from "../test/lab/api/server.ts";
import { allowXdp, FAST_PATH } from "../test/lab/network/network.ts";
import { moveToFirstCpu } from "./cpus.ts";
import type { Forwarder } from "./forwarding.ts";
import { CANDIDATES, WITH_XDP } from "./names.ts";
import { progress } from "./progress.ts";
import { at } from "./samples.ts";
import { PROXIES, type ProxyName, Testbed } from "./testbed.ts";

const XDP = "--xdp=on";

export async function programmed(
  name: ProxyName,
  api: ApiServer,
  flags: readonly string[] = [],
): Promise<Testbed> {
  progress(`Programming a node with ${name}`);
  const testbed = await Testbed.open(api);
  if (flags.includes(XDP)) await allowXdp(testbed.lab.router, testbed.lab.nodeA);
  await testbed.start(name, api, flags);
  await moveToFirstCpu(testbed.pid);
  return testbed;
}

export async function openForwarders(api: ApiServer, services: number): Promise<Forwarder[]> {
  const forwarders: Forwarder[] = [{ name: CANDIDATES.floor, testbed: await Testbed.open(), by: "route" }];
  const add = async (name: string, proxy: ProxyName, flags: readonly string[] = []): Promise<void> => {
    const by = flags.includes(XDP) ? "xdp" : "proxy";
    forwarders.push({ name: at(name, services), testbed: await programmed(proxy, api, flags), by });
  };
  for (const proxy of PROXIES) await add(proxy, proxy);
  await add(CANDIDATES.fast, "Fairlead", FAST_PATH);
  await add(WITH_XDP, "Fairlead", [XDP, "--conntrack-tcp-be-liberal"]);
  return forwarders;
}
