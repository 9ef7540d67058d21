/** Takes apart what kube-proxy's IPVS mode left: virtual services, the device kube-ipvs0 and IP sets. */
import { output } from "../../host/programs.ts";
import { canonical, FAMILIES, familyOf, withPort } from "../../model/address.ts";
import type { Native } from "../../native.ts";
import { type VirtualService, virtualServices } from "../shared/ipvs.ts";

const DEVICE = "kube-ipvs0";
const LOCAL_TABLE = 255;
const IP_SET = /^KUBE-(6-)?(LOOP-BACK|CLUSTER-IP|EXTERNAL-IP|LOAD-BALANCER|NODE-PORT|HEALTH-CHECK|IPVS-IPS)/;

async function ipSets(): Promise<string[]> {
  return (await output(["ipset", "list", "-name"])).split("\n").filter((name) => IP_SET.test(name));
}

/** Each as "tcp 30080". */
async function nodePorts(): Promise<Set<string>> {
  const sets = (await ipSets()).filter((name) => name.includes("NODE-PORT"));
  const saved = await Promise.all(sets.map((name) => output(["ipset", "save", name])));
  const members = saved.join("").matchAll(/^add \S+-(TCP|UDP|SCTP)\S* (?:\S*:)?(\d+)$/gm);
  return new Set([...members].map(([, protocol = "", port]) => `${protocol.toLowerCase()} ${port}`));
}

export class IpvsLeftovers {
  readonly #native: Native;
  readonly #index: number;
  readonly #addresses: ReadonlySet<string>;

  private constructor(native: Native, index: number) {
    this.#native = native;
    this.#index = index;
    this.#addresses = new Set(native.addresses(index).flatMap(({ address }) => canonical(address) ?? []));
  }

  static find(native: Native): IpvsLeftovers | undefined {
    const device = native.links().find(({ name }) => name === DEVICE);
    return device && new IpvsLeftovers(native, device.index);
  }

  /**
   * The node dials an address of the device from that same address, and such a socket dies with the device. So new
   * sockets get another source. Returns how many routes that changed.
   */
  async moveSources(): Promise<number> {
    const commands = FAMILIES.flatMap((family) => {
      const source = this.#native
        .addresses()
        .find(
          ({ index, scope, address }) => index !== this.#index && scope === 0 && familyOf(address) === family,
        );
      const routes = this.#native
        .routes(family, this.#index)
        .filter(
          ({ table, address }) => table === LOCAL_TABLE && this.#addresses.has(canonical(address) ?? ""),
        )
        .filter((route) => source && (route.source === "" || route.source === route.address));
      return routes.flatMap(({ address }) => {
        const route = `local ${address} dev ${DEVICE} table local`;
        // The kernel's own route has metric 0, which cannot be given to an IPv6 route.
        return [
          `route replace ${route} src ${source?.address} metric 1`,
          `route delete ${route} proto kernel`,
        ];
      });
    });
    // IPv6 takes no route by a device that is down.
    const batch = [`link set ${DEVICE} up`, ...commands, ""].join("\n");
    if (commands.length > 0) await output(["ip", "-batch", "-"], batch);
    return commands.length / 2;
  }

  /** IPVS itself carries a virtual service's connections, which end with it. Returns the open connections that are left. */
  async removeServices(which: "idle" | "all"): Promise<number> {
    const ports = await nodePorts();
    const services = (await virtualServices()).filter(
      ({ addr, protocol, port }) => this.#addresses.has(addr) || ports.has(`${protocol} ${port}`),
    );
    const open = ({ servers }: VirtualService): number =>
      which === "all" ? 0 : servers.reduce((sum, { activeConnections }) => sum + activeConnections, 0);
    const commands = services
      .filter((service) => open(service) === 0)
      .map(({ protocol, addr, port }) => `-D --${protocol}-service ${withPort(addr, port)}\n`);
    if (commands.length > 0) await output(["ipvsadm", "--restore"], commands.join(""));
    return services.reduce((sum, service) => sum + open(service), 0);
  }

  /** How many of the node's sockets still have an address of the device as their source. */
  async sockets(): Promise<number> {
    const text = await output(["ss", "--no-header", "--numeric", "--tcp", "--udp", "state", "established"]);
    const sources = [...text.matchAll(/^\S+ +\d+ +\d+ +\[?([^\s\]]+)\]?:\d+ /gm)];
    return sources.filter(([, source = ""]) => this.#addresses.has(canonical(source) ?? "")).length;
  }

  /** Comes after the rules that use the sets have gone. The device goes last, since it shows that there is work left. */
  async remove(): Promise<void> {
    for (const name of await ipSets()) await output(["ipset", "destroy", name]);
    this.#native.deleteLink(this.#index);
  }
}
