/** A pod's first packets are served, whether or not an agent has seen its device. */
import { beforeAll, expect, it } from "vitest";
import { podRange } from "../../lab/addresses.ts";
import { pathsFrom, useBothProxies } from "../../lab/both-proxies.ts";
import { families } from "../../lab/family.ts";
import type { Host } from "../../lab/host.ts";
import { cnis } from "../../lab/network/network.ts";
import type { ServiceOptions } from "../../lab/objects/service.ts";
import type { Process } from "../../lab/process.ts";
import { hostPortPaths, type Path } from "../../lab/table.ts";
import { python, startProgram, throughNodeA } from "./support.ts";

const onBoth = useBothProxies("long", { alsoWithKeep: true });
const ci = { tags: ["ci"] };

interface Target {
  readonly name: string;
  /** For first_packets.py. */
  readonly argument: string;
  readonly backend: Host;
}

for (const cni of cnis) {
  onBoth(`a new pod, ${cni}`, { cni }, (cluster, isFairlead) => {
    function targetsOf<T>(label: string, frontends: T, backend: Host, paths: readonly Path<T>[]): Target[] {
      return paths.flatMap((path) =>
        families.flatMap((family) =>
          ["UDP", "TCP", "bound-TCP"].map((protocol) => ({
            name: `${path.name} to ${backend.name}${label}, ${family.name} ${protocol}`,
            argument: [protocol, ...path.to(cluster.lab, frontends, family)].join(),
            backend,
          })),
        ),
      );
    }

    async function serviceTargets(
      label: string,
      backend: Host,
      paths = pathsFrom("pod"),
      options: ServiceOptions = {},
    ) {
      return targetsOf(label, await cluster.service({ backends: [backend], ...options }), backend, paths);
    }

    let targets: Target[];
    beforeAll(async () => {
      const { podOnA, podOnB } = cluster.lab;
      const toBalancer = throughNodeA("pod").filter(({ name }) => name.startsWith("load balancer IP"));
      const lists = await Promise.all([
        serviceTargets("", podOnA),
        serviceTargets("", podOnB),
        serviceTargets(" under policy Local", podOnB, toBalancer, { externalTrafficPolicy: "Local" }),
        serviceTargets(" with source ranges", podOnB, toBalancer, {
          loadBalancerSourceRanges: Object.values(podRange),
        }),
      ]);
      targets = lists.flat();
      // kube-proxy leaves hostPorts to portmap.
      if (!isFairlead) return;
      const paths = hostPortPaths.filter(({ origin }) => origin === "pod");
      targets.push(...targetsOf("", await cluster.lab.hostPort({ pod: podOnA }), podOnA, paths));
    });

    /** Makes pods on node-a that dial as soon as they have a route. Gives a line for each dial that was not served. */
    async function faultsOfNewPods(count: number): Promise<string[]> {
      const command = python("first_packets.py", ...targets.map(({ argument }) => argument));
      const startPod = async () => {
        let client: Process | undefined;
        const pod = await cluster.lab.nodeA.addPod(undefined, async (unattached) => {
          client = await startProgram(unattached, command);
        });
        const [, ...answers] = (await client?.output())?.split("\n") ?? [];
        return targets.flatMap(({ name, backend }, i) =>
          answers[i] === backend.name ? [] : [`${pod.name}, ${name}: ${answers[i]}`],
        );
      };
      return (await Promise.all(Array.from({ length: count }, startPod))).flat();
    }

    it("is served on every frontend as soon as it has a route", ci, async () => {
      expect(await faultsOfNewPods(1)).toEqual([]);
    });

    it("is served as one of 20 that start at once", ci, async () => {
      expect(await faultsOfNewPods(20)).toEqual([]);
    });

    if (!isFairlead) return;
    it("is served as one of 20 that start with no agent", ci, async () => {
      const { lab } = cluster;
      await lab.agent(lab.nodeA).stop();
      expect(await faultsOfNewPods(20)).toEqual([]);
    });
  });
}
