/** HTTPS_PROXY and NO_PROXY as Go reads them. npm's libraries for this know no CIDRs, which clusters rely on. */
import {
  canonical,
  canonicalCidr,
  contains,
  hostOf,
  isLocalhost,
  splitHostPort,
} from "../../model/address.ts";

function exempts(entry: string, host: string, port: number): boolean {
  const [cidr, address] = [canonicalCidr(entry), canonical(host)];
  if (cidr) return address !== undefined && contains(cidr, address);
  const written = splitHostPort(entry);
  const name = written.host.replace(/^\*\./, ".");
  if (name === "" || (written.port ?? port) !== port) return false;
  if (address) return canonical(name) === address;
  // With a dot in front, a domain stands only for the names below it.
  return name.startsWith(".") ? host.endsWith(name) : `.${host}`.endsWith(`.${name}`);
}

export function proxyFromEnvironment(server: URL, env: NodeJS.ProcessEnv = process.env): string | undefined {
  const written = env.HTTPS_PROXY || env.https_proxy;
  const host = hostOf(server);
  const exceptions = (env.NO_PROXY || env.no_proxy || "")
    .split(",")
    .map((entry) => entry.trim().toLowerCase());
  const exempt = exceptions.some(
    (entry) => entry === "*" || exempts(entry, host, Number(server.port || 443)),
  );
  if (!written || exempt || isLocalhost(host)) return undefined;
  const proxy = written.includes("://") ? written : `http://${written}`;
  return URL.canParse(proxy) ? proxy : undefined;
}
