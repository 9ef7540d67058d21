import { existsSync } from "node:fs";
import { output } from "../../host/programs.ts";
import { canonical, splitHostPort } from "../../model/address.ts";

export interface VirtualService {
  /** In lower case. */
  readonly protocol: string;
  readonly addr: string;
  readonly port: number;
  readonly servers: { addr: string; port: number; weight: number; activeConnections: number }[];
}

function endpoint(text: string): { addr: string; port: number } {
  const { host, port = 0 } = splitHostPort(text);
  return { addr: canonical(host) ?? host, port };
}

/** The virtual services of kube-proxy and of anyone else. */
export async function virtualServices(): Promise<VirtualService[]> {
  if (!existsSync("/proc/self/net/ip_vs")) return [];
  const text = await output(["ipvsadm", "--list", "--numeric"]);
  const services = text.matchAll(/^(TCP|UDP|SCTP) +(\S+).*\n((?: +->.*\n)*)/gm);
  return [...services].map(([, protocol = "", address = "", servers = ""]) => ({
    protocol: protocol.toLowerCase(),
    ...endpoint(address),
    servers: [...servers.matchAll(/-> (\S+) +\S+ +(\d+) +(\d+)/g)].map(([, server = "", weight, active]) => ({
      ...endpoint(server),
      weight: Number(weight),
      activeConnections: Number(active),
    })),
  }));
}
