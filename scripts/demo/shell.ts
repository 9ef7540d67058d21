import { fairlead } from "../../test/lab/agent.ts";
import type { Host } from "../../test/lab/host.ts";
import { Node } from "../../test/lab/network/node.ts";

/** Gives the terminal to a shell in one of the lab's hosts, until that shell ends. */
export async function openShell(host: Host, manifests: string): Promise<void> {
  const frontend = { "node-a": "localhost:30080", "node-b": "localhost:30080", outside: "203.0.113.20" }[
    host.name
  ];
  console.log(`
This is a shell on ${host.name}. Leave it to end the demo. Try:

  curl ${frontend ?? "10.96.0.80"}${host instanceof Node ? "\n  fairlead explain default/web" : ""}

The agents follow a copy of examples/ in $MANIFESTS. Edit it, and dial again.
`);
  const { PATH, TERM, HOME, LANG } = process.env;
  const env = { PATH, TERM, HOME, LANG, MANIFESTS: manifests, PS1: `${host.name}# `, HISTFILE: "" };
  const quoted = fairlead.map((word) => `'${word.replaceAll("'", "'\\''")}'`).join(" ");
  const command =
    host instanceof Node ? [`BASH_FUNC_fairlead%%=() { ${quoted} --bpf-root ${host.bpffs} "$@"; }`] : [];
  await host.spawn(["env", ...command, "bash", "--norc"], { stdio: "inherit", env }).ended;
}
