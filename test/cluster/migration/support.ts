import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { onTestFinished } from "vitest";
import { type Agent, fairlead } from "../../lab/agent.ts";
import type { ApiServer } from "../../lab/api/server.ts";
import type { Protocol } from "../../lab/family.ts";
import { bareEnv } from "../../lab/host.ts";
import { KubeProxy, type KubeProxyOptions } from "../../lab/kube-proxy.ts";
import type { Lab } from "../../lab/lab.ts";
import type { Service, ServiceOptions } from "../../lab/objects/service.ts";
import type { Process } from "../../lab/process.ts";
import { until } from "../../lab/wait.ts";

export const PROBES = "--probe-bind-address=127.0.0.1:10276";

export const isReady = async ({ nodeA }: Lab) =>
  (await nodeA.fetch("http://127.0.0.1:10276/fairlead/readyz")).status === 200;

export function startTakeOver(lab: Lab, ...flags: string[]): Process {
  const words = ["take-over", PROBES, `--cni-conf-dir=${lab.folder}/net.d`, ...flags];
  // An nft or iptables-nft that is older than the node's can crash on its rules, so neither may be needed.
  const broken = join(lab.folder, "broken");
  mkdirSync(broken, { recursive: true });
  for (const name of ["nft", "iptables-nft-save", "iptables-nft-restore", "iptables-save"])
    writeFileSync(join(broken, name), "#!/bin/sh\nexit 139", { mode: 0o755 });
  const env = { ...bareEnv(), PATH: `${broken}:${bareEnv().PATH}` };
  const running = lab.nodeA.spawn([...fairlead, ...words], { env });
  onTestFinished(async () => void (await running.stop()));
  return running;
}

export function startHandBack(lab: Lab, ...flags: string[]): Agent {
  const agent = lab.spawnAgent(lab.nodeA, { command: "hand-back", flags: [PROBES, ...flags] });
  onTestFinished(async () => void (await agent.stop()));
  return agent;
}

/** Adds a Service until the test ends. */
export async function addNodePort(lab: Lab, options: ServiceOptions = {}): Promise<Service> {
  const web = await lab.service({ type: "NodePort", backends: [lab.podOnB], ...options });
  onTestFinished(async () => {
    // The lab waits for no agent that has stopped.
    await lab.agent(lab.nodeA).stop();
    await web.delete();
  });
  return web;
}

export function spawnKubeProxy(lab: Lab, api: ApiServer, options: KubeProxyOptions): KubeProxy {
  const proxy = new KubeProxy(lab.nodeA, api, options);
  onTestFinished(async () => void (await proxy.stop("SIGKILL")));
  return proxy;
}

/** Waits until the last line about a take-over or hand-back matches. */
export async function says(running: Process, pattern: RegExp): Promise<void> {
  const last = () => running.stdout.match(/"(takeOver|handBack)".*/g)?.at(-1) ?? "";
  await until(`${pattern}`, () => running.assertRunning("The command") ?? pattern.test(last()), 30_000).catch(
    (error) => {
      throw new Error(`${error.message}\n${running.stdout.slice(-3000)}`);
    },
  );
}

/** Opens connections from a pod, the node and outside. `broken` asks each again, and names those with no answer. */
export async function holdConnections(lab: Lab, web: Service, protocol: Protocol = "TCP") {
  const paths = lab.families.flatMap((family) => [
    { host: lab.client, address: web.clusterIP(family), port: web.port },
    { host: lab.nodeA, address: web.clusterIP(family), port: web.port },
    { host: lab.outside, address: lab.nodeA.address(family), port: web.nodePort },
  ]);
  const sockets = await Promise.all(
    paths.map(({ host, address, port }) => host.open(address, port, { protocol })),
  );
  return {
    async broken(): Promise<string[]> {
      const answers = await Promise.all(sockets.map((socket) => socket.ask()));
      return paths
        .filter((_, i) => answers[i]?.error)
        .map(({ host, address }) => `${host.name} to ${address}`);
    },
    /** Asks each again, and gives the backends that answered and the errors, each once. */
    async backends(): Promise<string[]> {
      const answers = await Promise.all(sockets.map((socket) => socket.ask()));
      return [...new Set(answers.map((answer) => answer.error ?? answer.backend))];
    },
    close: () => Promise.all(sockets.map((socket) => socket.close())),
  };
}

export function rulesOf({ nodeA }: Lab): Promise<string> {
  const saves = ["iptables", "ip6tables"].flatMap((name) => [`${name}-nft-save`, `${name}-legacy-save`]);
  return nodeA.sh(["nft list tables", ...saves, "ip -brief link"].join("; "));
}
