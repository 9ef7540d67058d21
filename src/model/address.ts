import { isIPv4, isIPv6 } from "node:net";
import ipaddr from "ipaddr.js";
import type { Family } from "./records.ts";
import { joined } from "./text.ts";

export const FAMILIES: readonly Family[] = ["IPv4", "IPv6"];
export const UNSPECIFIED: Readonly<Record<Family, string>> = { IPv4: "0.0.0.0", IPv6: "::" };

/** The one spelling of an address, or undefined if it is none. IPv4-mapped addresses become IPv4. */
export function canonical(text: string): string | undefined {
  if (isIPv4(text)) return text;
  if (isIPv6(text) && !text.includes("%")) return ipaddr.process(text).toString();
  // Kubernetes has long taken leading zeros, and reads them as decimal.
  const unpadded = text.replace(/(^|\.)0+(?=\d)/g, "$1");
  return isIPv4(unpadded) ? unpadded : undefined;
}

/** The one spelling of a CIDR, with its host bits cleared, or undefined if it is none. */
export function canonicalCidr(text: string): string | undefined {
  const [, written = "", length = ""] = /^([^/]+)\/(\d{1,3})$/.exec(text.trim()) ?? [];
  // An IPv6 address is parsed only once, since that is slow and a Service may have thousands of ranges.
  const address = isIPv6(written) && !written.includes("%") ? written : canonical(written);
  if (address === undefined) return undefined;
  const bytes = ipaddr.process(address).toByteArray();
  const bits = Number(length) - (bytes.length === 4 && written.includes(":") ? 96 : 0);
  if (bits < 0 || bits > 8 * bytes.length) return undefined;
  const network = bytes.map((byte, i) => byte & (0xff00 >> Math.min(8, Math.max(0, bits - 8 * i))));
  return `${ipaddr.fromByteArray(network)}/${bits}`;
}

/** Takes a canonical address or CIDR. */
export function familyOf(address: string): Family {
  return address.includes(":") ? "IPv6" : "IPv4";
}

/**
 * Takes a canonical address, and four bytes that are zero. By hand, since a library or arrays here take a tenth of a
 * large cluster's first sync.
 */
export function writeIpv4(buffer: Buffer, at: number, address: string): void {
  for (let i = 0, octet = at; i < address.length; i++) {
    if (address[i] === ".") octet++;
    else buffer[octet] = (buffer[octet] ?? 0) * 10 + address.charCodeAt(i) - 48;
  }
}

export function inFamily(addresses: readonly string[], family: Family): string[] {
  return addresses.filter((address) => familyOf(address) === family);
}

export function contains(cidr: string, address: string): boolean {
  return familyOf(cidr) === familyOf(address) && ipaddr.parse(address).match(ipaddr.parseCIDR(cidr));
}

export function isLoopback(address: string): boolean {
  return address === "::1" || address.startsWith("127.");
}

export function isLocalhost(host: string): boolean {
  return host === "localhost" || isLoopback(canonical(host) ?? "");
}

/** A URL's host name, or its address with no brackets. */
export function hostOf(url: URL): string {
  return splitHostPort(url.hostname).host;
}

export function withPort(address: string, port: number | string): string {
  return familyOf(address) === "IPv6" ? joined("[", address, "]:", port) : joined(address, ":", port);
}

/** Splits "host", "host:port" and "[host]:port". */
export function splitHostPort(text: string): { host: string; port: number | undefined } {
  const [, host = text, port] = /^\[(.*)\](?::(\d+))?$/.exec(text) ?? /^([^:]*):(\d+)$/.exec(text) ?? [];
  return { host, port: port === undefined ? undefined : Number(port) };
}
