import { line, print } from "../commands/shared/output.ts";
import { onlyNode, readCluster } from "./cluster.ts";
import { chooseImage } from "./image.ts";
import { type PodFlags, PrivilegedPods } from "./privileged-pods.ts";
import { printAsJson } from "./terminal.ts";

/** `fairlead cleanup` refuses while an agent runs, so this cannot take a working node's programs away. */
export async function cleanup(flags: PodFlags): Promise<void> {
  const cluster = await readCluster(flags);
  const node = onlyNode(cluster);
  const said = await new PrivilegedPods(cluster, flags, await chooseImage(cluster, flags), flags.timeout).on(
    node,
    (container) =>
      cluster.kubectl.text(["exec", ...container, "--", "fairlead", "cleanup"], { seconds: flags.timeout }),
  );
  const message = said.trim();
  await (flags.output === "json"
    ? printAsJson({ node: node.name, message })
    : print(line(`${node.name}:  ${message}`)));
}
