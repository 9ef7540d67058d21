import { output } from "../host/programs.ts";
import { withPort } from "../model/address.ts";

export const KUBE_PROXY_TABLE = "kube-proxy";

export interface NftTable {
  /** As nft names it: ip, ip6 or inet. */
  readonly family: string;
  readonly name: string;
}

/** Names only. An older nft can fail on the content of a table that a newer one wrote. */
export async function nftTables(): Promise<NftTable[]> {
  const text = await output(["nft", "list", "tables"]);
  return [...text.matchAll(/^table (\S+) (\S+)$/gm)].map(([, family = "", name = ""]) => ({ family, name }));
}

export function listTable({ family, name }: NftTable): Promise<string> {
  return output(["nft", "list", "table", family, name]);
}

/** The endpoints that a listing translates to: after "dnat to", or as the values of a map. */
export function targetsIn(text: string): string[] {
  const targets = text.matchAll(/\s(?:to|:) \[?([\da-f.:]+?)\]?(?::| \. )(\d+)(?=[\s,])/g);
  return [...targets].map(([, addr = "", port]) => withPort(addr, Number(port)));
}

export async function deleteTable({ family, name }: NftTable): Promise<void> {
  await output(["nft", "delete", "table", family, name]);
}
