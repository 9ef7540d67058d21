/** Standard output fails in each way that it can, and the agent carries on. */
import { join } from "node:path";
import { expect, it } from "vitest";
import { ipv4 } from "../lab/family.ts";
import { useLab } from "../lab/fixtures.ts";
import { serviceObject } from "../lab/objects/build.ts";
import { until } from "../lab/wait.ts";

const lab = useLab({ agents: false });

/** Each externalIP is refused with a warning, and together they are more than the agent keeps for a slow reader. */
const noisy = (name: string) =>
  serviceObject(name.padEnd(250, "x"), {
    clusterIP: "10.96.200.1",
    ports: [{ port: 80 }],
    externalIPs: Array.from({ length: 3000 }, (_, i) => `198.18.${i >> 8}.${i & 255}`),
  });

const ON_A_TERMINAL =
  "import os, sys; near, far = os.openpty(); os.set_inheritable(near, True); os.dup2(far, 1); os.execv(sys.argv[1], sys.argv[1:])";

it.each([
  ["full", "is a full disk", 'exec "$@" >/dev/full'],
  ["gone", "has lost its reader", 'mkfifo "$0"; exec 3<>"$0"; exec "$@" >"$0" 3<&-'],
  ["stalled", "has a reader that has stalled", 'mkfifo "$0"; exec "$@" 1<>"$0"'],
  ["paused", "is a terminal that nobody reads", `exec python3 -c '${ON_A_TERMINAL}' "$@"`],
])("%s: follows changes, counts lost lines and ends on SIGTERM when it %s", async (name, _, script) => {
  const agent = await lab.startAgent(lab.nodeA, {
    flags: ["--external-ip-cidrs=none"],
    wrapper: ["sh", "-ec", script, join(lab.folder, name)],
  });
  await lab.apply(noisy(name));
  await until("lost lines", async () => (await agent.metrics()).get("fairlead_log_lines_lost_total"));
  const web = await lab.service({ backends: [lab.podOnB] });
  expect(await lab.client.dial(web.clusterIP(ipv4), 80)).toMatchObject({ backend: "pod-b" });
  expect((await agent.health("/livez")).status).toBe(200);
  expect(await agent.stop()).toMatchObject({ code: 0, stderr: "" });
  await lab.delete(noisy(name));
});
