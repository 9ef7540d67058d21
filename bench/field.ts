/** The candidates for traffic. Each proxy is stopped once it has programmed its node, so only the kernel works. */
import type { ApiServer } from "../test/lab/api/server.ts";
import { allowXdp } from "../test/lab/network/network.ts";
import type { Forwarder } from "./forwarding.ts";
import { LIVE_ADDRESSES, liveService, POD_A } from "./objects.ts";
import { progress } from "./progress.ts";
import { at, type Recorder } from "./samples.ts";
import { PROXIES, type ProxyName, Stand } from "./stand.ts";
import type { Runner } from "./traffic.ts";

async function programmed(name: ProxyName, api: ApiServer, xdp: boolean = false): Promise<Stand> {
  progress(`Programming a node with ${name}`);
  const stand = await Stand.open(api);
  if (xdp) await allowXdp(stand.lab.router, stand.lab.nodeA);
  await stand.start(name, api, xdp ? ["--xdp=on"] : []);
  await stand.stopProxy();
  // The client that waited for the start was masqueraded until then, and so has had flows.
  if (name === "Fairlead") stand.markPorts(false);
  return stand;
}

export class Field {
  readonly runners: Runner[] = [];
  readonly forwarders: Forwarder[] = [];

  async addSmall(api: ApiServer, services: number, record: Recorder): Promise<void> {
    const floor = await Stand.open();
    this.runners.push(
      { name: "floor", stand: floor, addresses: [POD_A.address], direct: false },
      // How far this is from the first shows what the method can resolve.
      { name: "floor again", stand: await Stand.open(), addresses: [POD_A.address], direct: false },
    );
    this.forwarders.push({ name: "floor", stand: floor, by: "route" });
    await this.#addSingle(record);
    for (const proxy of PROXIES) {
      const [name, stand] = [at(proxy, services), await programmed(proxy, api)];
      this.runners.push({ name, stand, addresses: LIVE_ADDRESSES, direct: true });
      this.forwarders.push({ name, stand, by: "proxy" });
    }
    const marked = await programmed("Fairlead", api);
    marked.markPorts(true);
    const name = `${at("Fairlead", services)}, marked ports`;
    this.runners.push({ name, stand: marked, addresses: LIVE_ADDRESSES, direct: true });
    const stand = await programmed("Fairlead", api, true);
    this.forwarders.push({ name: at("Fairlead with XDP", services), stand, by: "xdp" });
  }

  async addLarge(api: ApiServer, services: number): Promise<void> {
    const stand = await programmed("Fairlead", api);
    this.runners.push({ name: at("Fairlead", services), stand, addresses: LIVE_ADDRESSES, direct: false });
  }

  async #addSingle(record: Recorder): Promise<void> {
    const [name, stand] = [at("Fairlead", 1), await Stand.open()];
    await stand.lab.store.apply(...liveService());
    await (await stand.lab.startAgent(stand.lab.nodeA)).stop();
    record("mapMemory", name, await stand.mapMegabytes());
    this.runners.push({ name, stand, addresses: LIVE_ADDRESSES.slice(0, 1), direct: false });
  }
}
