import * as z from "zod";
import { canonical, canonicalCidr, familyOf, splitHostPort } from "../model/address.ts";
import { parseDuration } from "../model/duration.ts";
import { isMapping } from "../model/problem.ts";
import { shown } from "../model/text.ts";
import { nodePortLimit } from "../plan/node.ts";
import { ALGORITHMS, CLIENT_ADDRESS_MODES } from "../plan/plan.ts";
import { isList, type Syntax } from "./options.ts";
import { closest } from "./suggest.ts";

const INT32_MAX = 2 ** 31 - 1;

function unquoted(text: string): unknown {
  return fromFlag(/^(true|false)$/.test(text) ? "bool" : "number", text);
}

/** A schema that reads a value with `read`, and says what it should have been where that gives undefined. */
function value<T>(wanted: string, read: (input: unknown) => T | undefined): z.ZodType<T> {
  return z.unknown().transform((input, context) => {
    const result = read(input);
    if (result === undefined) {
      const quoted = typeof input === "string" && read(unquoted(input)) !== undefined;
      context.addIssue(`${shown(input)} is not ${wanted}${quoted ? " Remove the quotes." : ""}`);
    }
    return result ?? z.NEVER;
  });
}

function fromText<T>(wanted: string, read: (text: string) => T | undefined): z.ZodType<T> {
  return value(wanted, (input) => (typeof input === "string" ? read(input) : undefined));
}

function between(min: number, max: number): z.ZodType<number> {
  const range = z.int().min(min).max(max);
  return value(`a whole number from ${min} to ${max}.`, (input) => range.safeParse(input).data);
}

function oneOf<const T extends string>(...names: [T, ...T[]]): z.ZodType<T> {
  return z.enum(names, {
    error: ({ input }) => {
      const meant = closest(shown(input).replaceAll('"', ""), names);
      return `${shown(input)} is not one of ${names.join(", ")}.${meant ? ` Did you mean ${meant}?` : ""}`;
    },
  });
}

function listOf<T>(item: z.ZodType<T>): z.ZodType<T[]> {
  return z.array(item, { error: ({ input }) => `${shown(input)} is not a list. Put it in square brackets.` });
}

function isPort(port: number): boolean {
  return port >= 1 && port <= 65535;
}

/** A null host is the empty address, which turns a server off. */
function bindAddress(text: string): { host: string | null; port?: number } | undefined {
  if (text === "") return { host: null };
  const { host: written, port } = splitHostPort(text);
  const host = canonical(written);
  if (host && port === undefined) return { host };
  return host && port && isPort(port) ? { host, port } : undefined;
}

function portRange(text: string): [number, number] | undefined {
  const [first = 0, last = 0] = /^(\d+)-(\d+)$/.exec(text)?.slice(1).map(Number) ?? [];
  return isPort(first) && isPort(last) && first <= last ? [first, last] : undefined;
}

function objectName(text: string): { namespace: string; name: string } | undefined {
  const [, namespace, name] = /^([a-z\d-]+)\/([a-z\d][a-z\d.-]*)$/.exec(text) ?? [];
  return namespace && name ? { namespace, name } : undefined;
}

function cidrsOr(word: string): z.ZodType<string[]> {
  const item = fromText(`a CIDR. Write it as 192.168.0.0/16, or give only "${word}".`, (text) =>
    text.trim() === word ? word : canonicalCidr(text),
  );
  return listOf(item).refine(
    (items) => !items.includes(word) || items.every((one) => one === word),
    `"${word}" cannot be mixed with CIDRs. Give one or the other.`,
  );
}

const bool = value("true or false.", (input) => z.boolean().safeParse(input).data);
const text = fromText("text. Put it in quotes.", (input) => input);
const duration = fromText("a duration. Write it as 30s, 5m or 1h30m.", parseDuration);

export const SCHEMAS = {
  bool,
  text,
  path: fromText("a path. Name a file or a folder.", (input) => input || undefined),
  list: listOf(text),
  integer: between(-INT32_MAX - 1, INT32_MAX),
  number: value("a number.", (input) => z.number().safeParse(input).data),
  count: between(0, INT32_MAX),
  size: between(10, 9_999_999),
  port: between(0, 65535),
  duration,
  // logging.flushFrequency alone may also be a number of nanoseconds.
  interval: z.preprocess((input) => (typeof input === "number" ? `${input}ns` : input), duration),
  anything: z.unknown(),
  ip: fromText("an IP address. Write it as 192.168.0.10.", (input) => canonical(input || "0.0.0.0")),
  address: fromText("an address to listen on. Write it as 0.0.0.0:10256 or [::1]:10249.", bindAddress),
  cidrPair: z
    .preprocess(
      (input) => (typeof input === "string" ? commaSeparated(input) : input),
      z.array(fromText("a CIDR. Write it as 10.244.0.0/16.", canonicalCidr), {
        error: ({ input }) => `${shown(input)} is not a CIDR. Write it as 10.244.0.0/16.`,
      }),
    )
    .refine(
      (cidrs) => new Set(cidrs.map(familyOf)).size === cidrs.length,
      "two CIDRs are of one family. Give one CIDR, or one IPv4 and one IPv6.",
    ),
  nodePortCidrs: listOf(
    fromText('a CIDR. Write it as 192.168.0.0/16, or give "primary", "localhost" or "all".', nodePortLimit),
  ),
  featureGates: z.preprocess(
    (input) => (isMapping(input) ? input : {}),
    z.looseObject({ AllowServiceExternalIPs: bool.nullish() }),
  ),
  externalCidrs: cidrsOr("none"),
  portRange: fromText("a range of ports. Write it as 12000-29999.", portRange),
  localMode: oneOf("ClusterCIDR", "NodeCIDR", "BridgeInterface", "InterfaceNamePrefix"),
  proxyMode: oneOf("iptables", "ipvs", "nftables"),
  scope: oneOf("all", "host"),
  clientAddress: oneOf(...CLIENT_ADDRESS_MODES),
  algorithm: oneOf(...ALGORITHMS),
  replyPath: oneOf("auto", "device", "sender", "route"),
  objectName: fromText("the name of an object. Write it as kube-system/fairlead.", objectName),
  bit: between(0, 31),
  xdpMode: oneOf("off", "auto", "on"),
} satisfies Record<Syntax, z.ZodType>;

function commaSeparated(list: string): string[] {
  return list === "" ? [] : list.split(",");
}

function gateOf(setting: string): [name: string, value: unknown] {
  const [name = "", on = ""] = setting.split("=").map((part) => part.trim());
  return [name, fromFlag("bool", on)];
}

/** A flag's text as a file would hold it. Text that does not convert is left for the schema to refuse. */
export function fromFlag(syntax: Syntax, flag: string): unknown {
  if (syntax === "featureGates") return Object.fromEntries(commaSeparated(flag).map(gateOf));
  if (isList(syntax)) return commaSeparated(flag).map((item) => item.replace(/^"(.*)"$/, "$1"));
  switch (syntax) {
    case "bool":
      if (/^(1|t|T|true|True|TRUE)$/.test(flag)) return true;
      return /^(0|f|F|false|False|FALSE)$/.test(flag) ? false : flag;
    case "bit":
    case "integer":
    case "number":
    case "count":
    case "size":
    case "port":
      return flag.trim() === "" || !Number.isFinite(Number(flag)) ? flag : Number(flag);
    case "localMode":
    case "proxyMode":
      return flag || undefined;
    default:
      return flag;
  }
}
