import { describe, expect, it } from "vitest";
import { cli, cliJson } from "../../lab/cli.ts";
import { families, ipv4, protocols } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import { cnis, FAST_PATH } from "../../lab/network/network.ts";
import { TARGET_PORT } from "../../lab/objects/service.ts";
import { startTraffic } from "../../lab/traffic.ts";
import { until } from "../../lab/wait.ts";
import { carriedBy, carriedWhileAsking } from "./support.ts";

const QUESTIONS = 40;
const cases = families.flatMap((family) => protocols.map((protocol) => ({ family, protocol })));

describe.each(cnis)("the fast path, %s", { tags: ["ci"] }, (cni) => {
  const lab = useLab({ cni, agents: { flags: FAST_PATH } });

  it.each(cases)(
    "carries $family.name $protocol both ways, to Services and to pods, on each node",
    async ({ family, protocol }) => {
      for (const pod of [lab.podOnA, lab.podOnB]) {
        const web = await lab.service({ backends: [pod] });
        for (const target of [
          [web.clusterIP(family), 80],
          [pod.address(family), TARGET_PORT],
        ] as const) {
          const socket = await lab.client.open(target[0], target[1], { protocol });
          const carried = await carriedWhileAsking(socket, QUESTIONS, ...new Set([lab.nodeA, pod.node]));
          for (const packets of carried)
            expect(packets, `${carried} for ${pod.name} at ${target}`).toBeGreaterThan(1.5 * QUESTIONS);
          expect(await socket.ask({ size: protocol === "TCP" ? 300_000 : 5000 })).toMatchObject({
            backend: pod.name,
            client: lab.client.address(family),
            peer: target[0],
          });
          await socket.close();
        }
      }
    },
  );

  it("leaves TCP on the stack unless conntrack is liberal, and says so", async () => {
    await lab.podOnA.backendServer(TARGET_PORT);
    const liberal = async (on: boolean) => {
      await lab.nodeA.sysctl({ "netfilter/nf_conntrack_tcp_be_liberal": Number(on) });
      await until("the agent", async () => (await cliJson(lab.nodeA, "status")).fastPath.tcp === on);
    };
    await liberal(false);
    const socket = await lab.client.open(lab.podOnA.address(ipv4), TARGET_PORT);
    expect(await carriedWhileAsking(socket, QUESTIONS, lab.nodeA)).toEqual([0]);
    expect(await cli(lab.nodeA, "status").output()).toMatch(
      /Fast path .*TCP stays on the stack.*tcp_be_liberal/,
    );
    await liberal(true);
    expect((await carriedWhileAsking(socket, QUESTIONS, lab.nodeA))[0]).toBeGreaterThan(QUESTIONS);
    await socket.close();
  });

  it("is switched off and on under load with no loss", async () => {
    const stop = await startTraffic(
      lab,
      await lab.service({ type: "NodePort", backends: [lab.podOnA, lab.podOnB] }),
    );
    const socket = await lab.client.open(lab.podOnA.address(ipv4), TARGET_PORT);
    const carries = [];
    for (const flags of [[], FAST_PATH]) {
      await lab.agent(lab.nodeA).stop();
      await lab.startAgent(lab.nodeA, { flags });
      carries.push(((await carriedWhileAsking(socket, QUESTIONS, lab.nodeA))[0] ?? 0) > 0);
    }
    expect((await stop()).faults).toEqual([]);
    expect(carries).toEqual([false, true]);
    const before = carriedBy(lab.nodeA);
    expect(
      (await lab.agent(lab.nodeA).metrics()).get("fairlead_fast_path_packets_total"),
    ).toBeGreaterThanOrEqual(before);
  });
});
