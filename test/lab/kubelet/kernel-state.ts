import type { KubeletNode } from "./node.ts";

interface KernelObject {
  readonly id: number;
  readonly pinned?: string[];
  readonly map_ids?: number[];
}

const KINDS = ["map", "prog", "link"] as const;
type Kind = (typeof KINDS)[number];
export type Ids = Record<Kind, number[]>;

/** Every object of the machine, with its pins on this node. */
async function list(node: KubeletNode, kind: Kind): Promise<KernelObject[]> {
  return JSON.parse(await node.login("bpftool", "--json", "--bpffs", "--nomount", kind, "show"));
}

/** What is pinned on the node, and every program that uses one of those maps. */
export async function objectsOf(node: KubeletNode): Promise<Ids> {
  const ids: Ids = { map: [], prog: [], link: [] };
  for (const kind of KINDS) {
    ids[kind] = (await list(node, kind))
      .filter(({ pinned, map_ids }) => pinned?.length || map_ids?.some((id) => ids.map.includes(id)))
      .map(({ id }) => id);
  }
  return ids;
}

/** Names those of the objects that still exist, and every pin and tc hook on the node. */
export async function leftOn(node: KubeletNode, ids: Ids): Promise<string[]> {
  const left = [
    ...(await node.login("find", "/sys/fs/bpf", "-path", "*fairlead*")).split("\n").filter(Boolean),
    ...((await node.run("tc", "qdisc", "show")).match(/.*clsact.*/g) ?? []),
  ];
  for (const kind of KINDS) {
    const alive = (await list(node, kind)).filter(({ id }) => ids[kind].includes(id));
    left.push(...alive.map(({ id }) => `${kind} ${id}`));
  }
  return left;
}
