/** fairlead/slow-start with real agents. test/unit/shares.test.ts has its rules. */
import { expect, it } from "vitest";
import { families, ipv4 } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import type { Host } from "../../lab/host.ts";
import { until } from "../../lab/wait.ts";
import { dialUntilEjected, serviceOn } from "../failover/support.ts";
import { percentsOf, soon, tally } from "./support.ts";

const lab = useLab();
const pod = (host: Host, uid: string) => ({ host, targetRef: { uid } });

it("gives a new pod a tenth of its share from every client, also over a restart and at an old pod's address", async () => {
  const web = await lab.service({
    type: "LoadBalancer",
    backends: [pod(lab.podOnA, "a")],
    annotations: { "fairlead/slow-start": "1h" },
  });
  const percents = () => families.flatMap((family) => percentsOf(lab, web, [lab.podOnB], family));
  // The first pod may have come in a round after its Service, and so be cold itself.
  await web.update({ annotations: {} });
  await web.update({ annotations: { "fairlead/slow-start": "1h" } });
  await web.setBackends([pod(lab.podOnA, "a"), pod(lab.podOnB, "b")]);
  expect(percents()).toEqual([5, 5]);
  for (const [host, protocol] of [
    [lab.client, "TCP"],
    [lab.outside, "TCP"],
    [lab.nodeA, "UDP"],
  ] as const) {
    const { "pod-b": cold = 0 } = await tally(host, web.loadBalancerIP(ipv4), 400, protocol);
    expect([cold > 0, cold < 48], `${host.name}: ${cold}`).toEqual([true, true]);
  }
  await lab.agent(lab.nodeA).stop("SIGKILL");
  await (await lab.startAgent(lab.nodeA)).idle();
  expect(percents()).toEqual([5, 5]);

  await web.update({ annotations: { "fairlead/slow-start": "100ms" } });
  await web.update({ annotations: { "fairlead/slow-start": "1h" } });
  expect(percents()).toEqual([50, 50]);
  await web.setBackends([pod(lab.podOnA, "a"), pod(lab.podOnB, "c")]);
  expect(percents()).toEqual([5, 5]);
});

it("lets the share grow step by step", async () => {
  const web = await lab.service({ backends: [lab.podOnA] });
  await web.update({ annotations: { "fairlead/slow-start": "3s" } });
  await web.setBackends([lab.podOnA, lab.podOnB]);
  const seen = new Set<number | undefined>();
  await until("the whole share", () => seen.add(percentsOf(lab, web, [lab.podOnB])[0]).has(50), 10_000);
  expect([...seen]).toEqual([...seen].sort((a = 0, b = 0) => a - b));
  expect(seen.size).toBeGreaterThan(4);
});

it("takes a backend that returns from an ejection for cold", { tags: ["ci"] }, async () => {
  const { web, port, dial } = await serviceOn(lab, [lab.podOnA, lab.podOnB]);
  await web.update({ annotations: { "fairlead/failover": "true", "fairlead/slow-start": "1h" } });
  await lab.podOnA.serve(port);
  expect((await dialUntilEjected(lab, web, () => dial(lab.client))).laterFailures).toEqual([]);
  await lab.podOnB.serve(port);
  await soon(() => percentsOf(lab, web, [lab.podOnA, lab.podOnB]), 15).toEqual([95, 5]);
});

it("ignores a bad value, and says so", async () => {
  const web = await lab.service({ backends: [lab.podOnA], annotations: { "fairlead/slow-start": "60" } });
  await lab
    .agent(lab.nodeA)
    .logged(new RegExp(`InvalidAnnotation.*${web.name}.*slow-start.*is not a duration`));
  await web.setBackends([lab.podOnA, lab.podOnB]);
  expect(percentsOf(lab, web, [lab.podOnB])).toEqual([50]);
});
