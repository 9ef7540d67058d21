import { Pins } from "../../src/datapath/state/pins.ts";
import { codeOf } from "../../src/fault.ts";
import { loadNative } from "../../src/native.ts";
import type { Node } from "./network/node.ts";
import { run } from "./process.ts";

export interface Hooked {
  readonly hook: string;
  readonly program: number;
}

/** The agent may remove a link after it was listed. */
function openIfPinned(path: string) {
  try {
    return loadNative().openLink(path);
  } catch (error) {
    if (codeOf(error) === "ENOENT") return undefined;
    throw error;
  }
}

/**
 * Every program on the node's cgroup and devices, as the kernel tells it. Debian's bpftool knows
 * nothing of TCX, so for that this goes by the pinned links.
 */
export async function hooksOf(node: Node): Promise<Hooked[]> {
  type Attached = { id: number; attach_type: string };
  type Filter = { id: number; devname: string; kind: string };
  const cgroup: Attached[] = JSON.parse(
    (await run("bpftool", ["-j", "cgroup", "show", node.cgroup])).trim() || "[]",
  );
  const [{ tc }]: [{ tc: Filter[] }] = JSON.parse(await node.run("bpftool", "-j", "net", "show"));
  const pins = new Pins(node.bpffs);
  const tcx = pins
    .list("links")
    .filter((name) => /gress-/.test(name))
    .flatMap((hook) => {
      const link = openIfPinned(pins.path("links", hook));
      if (!link) return [];
      const { target, programId } = link.info();
      link.close();
      return target ? [{ hook, program: programId }] : [];
    });
  return [
    ...cgroup.map(({ id, attach_type }) => ({ hook: attach_type, program: id })),
    ...tc
      .filter(({ kind }) => kind.startsWith("clsact"))
      .map(({ id, devname, kind }) => ({ hook: `${devname} ${kind}`, program: id })),
    ...tcx,
  ].sort((a, b) => a.hook.localeCompare(b.hook));
}

/** The ids of the programs that any link in the machine runs, pinned by us or not. */
export async function linkedPrograms(): Promise<number[]> {
  const links: { prog_id: number }[] = JSON.parse(await run("bpftool", ["-j", "link", "show"]));
  return links.map((link) => link.prog_id);
}
