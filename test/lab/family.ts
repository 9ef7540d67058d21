import { isIPv6 } from "node:net";

export interface Family {
  readonly name: "IPv4" | "IPv6";
  readonly loopback: string;
  readonly unspecified: string;
  /** The prefix length of a single address. */
  readonly bits: number;
  /** The prefix length of each link in the lab. */
  readonly linkBits: number;
}

export const ipv4: Family = {
  name: "IPv4",
  loopback: "127.0.0.1",
  unspecified: "0.0.0.0",
  bits: 32,
  linkBits: 24,
};
export const ipv6: Family = { name: "IPv6", loopback: "::1", unspecified: "::", bits: 128, linkBits: 64 };

export const families = [ipv4, ipv6] as const;
export const protocols = ["TCP", "UDP"] as const;
export type Protocol = (typeof protocols)[number];

/** One address, or one range, of each family. */
export type Pair = Readonly<Record<Family["name"], string>>;

export function familyOf(address: string): Family {
  return isIPv6(address) ? ipv6 : ipv4;
}

export function addressPort(address: string, port: number): string {
  return isIPv6(address) ? `[${address}]:${port}` : `${address}:${port}`;
}
