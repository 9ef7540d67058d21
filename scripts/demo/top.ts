import { setTimeout as sleep } from "node:timers/promises";
import { cli } from "../../test/lab/cli.ts";
import { ipv4 } from "../../test/lab/family.ts";
import type { Lab } from "../../test/lab/lab.ts";

/** The ports of examples/ on each node. */
const PORTS = [30080, 30080, 30081, 8000];

export async function showTop({ nodeA, client }: Lab): Promise<void> {
  console.log("\nWhile a pod goes on dialling:\n\nnode-a$ fairlead top --for 2");
  const top = cli(nodeA, "top", "--for=2").output();
  for (let i = 0; i < 1000 && (await Promise.race([top, sleep(10)])) === undefined; i++)
    await client.dial(nodeA.address(ipv4), PORTS[i % PORTS.length] ?? 0);
  console.log(await top);
}
