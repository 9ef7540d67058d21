/** The candidates for traffic. Each proxy is stopped once it has programmed its node, so only the kernel works. */
import type { ApiServer } from "../test/lab/api/server.ts";
import { allowXdp } from "../test/lab/network/network.ts";
import type { Forwarder } from "./forwarding.ts";
import { LIVE_ADDRESSES, liveService, POD_A } from "./objects.ts";
import { progress } from "./progress.ts";
import { at, type Recorder } from "./samples.ts";
import { PROXIES, type ProxyName, Testbed } from "./testbed.ts";
import type { Runner } from "./traffic.ts";

async function programmed(name: ProxyName, api: ApiServer, xdp: boolean = false): Promise<Testbed> {
  progress(`Programming a node with ${name}`);
  const testbed = await Testbed.open(api);
  if (xdp) await allowXdp(testbed.lab.router, testbed.lab.nodeA);
  await testbed.start(name, api, xdp ? ["--xdp=on"] : []);
  await testbed.stopProxy();
  // The client that waited for the start was masqueraded until then, and so has had flows.
  if (name === "Fairlead") testbed.markPorts(false);
  return testbed;
}

export class Candidates {
  readonly runners: Runner[] = [];
  readonly forwarders: Forwarder[] = [];

  async addSmall(api: ApiServer, services: number, record: Recorder): Promise<void> {
    const floor = await Testbed.open();
    this.runners.push(
      { name: "floor", testbed: floor, addresses: [POD_A.address], direct: false },
      // How far this is from the first shows what the method can resolve.
      { name: "floor again", testbed: await Testbed.open(), addresses: [POD_A.address], direct: false },
    );
    this.forwarders.push({ name: "floor", testbed: floor, by: "route" });
    await this.#addSingle(record);
    for (const proxy of PROXIES) {
      const [name, testbed] = [at(proxy, services), await programmed(proxy, api)];
      this.runners.push({ name, testbed, addresses: LIVE_ADDRESSES, direct: true });
      this.forwarders.push({ name, testbed, by: "proxy" });
    }
    const marked = await programmed("Fairlead", api);
    marked.markPorts(true);
    const name = `${at("Fairlead", services)}, marked ports`;
    this.runners.push({ name, testbed: marked, addresses: LIVE_ADDRESSES, direct: true });
    const testbed = await programmed("Fairlead", api, true);
    this.forwarders.push({ name: at("Fairlead with XDP", services), testbed, by: "xdp" });
  }

  async addLarge(api: ApiServer, services: number): Promise<void> {
    const testbed = await programmed("Fairlead", api);
    this.runners.push({ name: at("Fairlead", services), testbed, addresses: LIVE_ADDRESSES, direct: false });
  }

  async #addSingle(record: Recorder): Promise<void> {
    const [name, testbed] = [at("Fairlead", 1), await Testbed.open()];
    await testbed.lab.store.apply(...liveService());
    await (await testbed.lab.startAgent(testbed.lab.nodeA)).stop();
    record("mapMemory", name, await testbed.mapMegabytes());
    this.runners.push({ name, testbed, addresses: LIVE_ADDRESSES.slice(0, 1), direct: false });
  }
}
