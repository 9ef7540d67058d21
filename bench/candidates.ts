/** Single nodes that are programmed, and whose proxy goes on running on the other CPU. */
import type { AgentOptions } from "../test/lab/agent.ts";
import type { ApiServer } from "../test/lab/api/server.ts";
import { allowXdp } from "../test/lab/network/network.ts";
import { moveToFirstCpu } from "./cpus.ts";
import type { Forwarder } from "./forwarding.ts";
import { CANDIDATES, WITH_XDP } from "./names.ts";
import { agentOptions } from "./pair.ts";
import { progress } from "./progress.ts";
import { at } from "./samples.ts";
import { PROXIES, type ProxyName, Testbed } from "./testbed.ts";

const XDP = "--xdp=on";

export async function programmed(
  name: ProxyName,
  api: ApiServer,
  { flags = [], build }: AgentOptions = {},
): Promise<Testbed> {
  progress(`Programming a node with ${name}`);
  const testbed = await Testbed.open(api);
  if (flags.includes(XDP)) await allowXdp(testbed.lab.router, testbed.lab.nodeA);
  await testbed.start(name, api, flags, build);
  await moveToFirstCpu(testbed.pid);
  return testbed;
}

export async function openForwarders(api: ApiServer, services: number): Promise<Forwarder[]> {
  const forwarders: Forwarder[] = [{ name: CANDIDATES.floor, testbed: await Testbed.open(), by: "route" }];
  const add = async (name: string, proxy: ProxyName, options: AgentOptions): Promise<void> => {
    const by = options.flags?.includes(XDP) ? "xdp" : "proxy";
    forwarders.push({ name: at(name, services), testbed: await programmed(proxy, api, options), by });
  };
  for (const proxy of PROXIES) await add(proxy, proxy, {});
  for (const name of [CANDIDATES.fast, CANDIDATES.plain, CANDIDATES.release])
    await add(name, "Fairlead", agentOptions(name));
  await add(WITH_XDP.fairlead, "Fairlead", { flags: [XDP] });
  await add(WITH_XDP.plain, "Fairlead", { flags: [XDP, ...(agentOptions(CANDIDATES.plain).flags ?? [])] });
  return forwarders;
}
