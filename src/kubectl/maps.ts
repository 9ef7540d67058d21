import { print } from "../commands/shared/output.ts";
import { Fault } from "../fault.ts";
import { shown } from "../model/text.ts";
import { onlyNode, readCluster } from "./cluster.ts";
import { chooseImage } from "./image.ts";
import { BPF_ROOT } from "./pod-manifests.ts";
import { type PodFlags, PrivilegedPods } from "./privileged-pods.ts";
import { relay } from "./relay.ts";

const FOLDER = `${BPF_ROOT}/fairlead/maps`;
const SERVICE_MAPS: readonly string[] = [
  "fl_frontends",
  "fl_names",
  "fl_services",
  "fl_slots",
  "fl_backends",
];
/** A dump may be large, and its reader a pager. */
const DUMP_SECONDS = 600;

/** Whoever reads this map can sign notes. */
const SECRET_MAP = "fl_keys";

function checkNames(wanted: readonly string[], listing: string): void {
  const pinned = (listing.match(/^\w+$/gm) ?? []).filter((name) => name !== SECRET_MAP);
  if (pinned.length === 0)
    throw new Fault("The node has no maps of Fairlead's. See `kubectl fairlead status`.");
  const unknown = wanted.find((name) => !pinned.includes(name));
  if (unknown !== undefined)
    throw new Fault(`${shown(unknown)} is not a map. Name one of: ${pinned.join(" ")}`);
}

/** bpftool needs SYS_ADMIN to read the field names, and the agent's container lacks it. */
export async function maps(names: readonly string[], flags: PodFlags): Promise<void> {
  if (names.includes(SECRET_MAP))
    throw new Fault(
      `${SECRET_MAP} holds the cluster key, and is not printed. \`fairlead status\` shows the keys' ids.`,
    );
  const cluster = await readCluster(flags);
  const { kubectl } = cluster;
  const node = onlyNode(cluster);
  const wanted = names.length > 0 ? [...new Set(names)] : SERVICE_MAPS;
  const json = flags.output === "json";
  await new PrivilegedPods(cluster, flags, await chooseImage(cluster, flags), DUMP_SECONDS).on(
    node,
    async (container) => {
      const list = ["exec", ...container, "--", "sh", "-c", `[ ! -d ${FOLDER} ] || ls ${FOLDER}`];
      checkNames(wanted, await kubectl.text(list, { seconds: flags.timeout }));
      for (const [index, name] of wanted.entries()) {
        await print(json ? `${index === 0 ? "{" : ","}"${name}":` : `${name}:\n`);
        const dump = ["bpftool", ...(json ? ["--json"] : []), "map", "dump", "pinned", `${FOLDER}/${name}`];
        await relay(kubectl, container, dump, flags.timeout);
      }
      if (json) await print("}\n");
    },
  );
}
