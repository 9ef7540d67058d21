/**
 * `explain` for a Service with no usable endpoint, and with --from pod/NAME.
 * @module-tag ci
 */
import { beforeAll, describe, expect, it, onTestFinished } from "vitest";
import { cli, cliJson } from "../../lab/cli.ts";
import { addressPort, type Family, families, ipv4 } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import { bareEnv, type Host } from "../../lab/host.ts";
import { sliceObject } from "../../lab/objects/build.ts";
import { addRules } from "../sharing/support.ts";

const lab = useLab({ cni: "routed" });

beforeAll(() => void lab.client.spawn(["sleep", "600"], { env: { ...bareEnv(), HOSTNAME: "shop-1" } }));

it("tells no pods, pods that are not ready and a missing targetPort apart", async () => {
  const web = await lab.service({ families: [ipv4], ports: [{ name: "http", port: 80, protocol: "TCP" }] });
  const explained = async () => (await cliJson(lab.nodeA, "explain", web.name))[0];
  expect(await explained()).toMatchObject({ problem: "no_pods", remedy: expect.stringContaining("labels") });
  await web.setBackends([{ host: lab.podOnB, conditions: { ready: false, serving: false } }]);
  expect(await explained()).toMatchObject({
    problem: "not_ready",
    remedy: expect.stringContaining("readiness"),
  });
  await lab.apply(sliceObject(web.name, ipv4, [], [{ addresses: [lab.podOnB.address(ipv4)] }]));
  expect(await explained()).toMatchObject({
    problem: "no_such_port",
    remedy: expect.stringContaining("targetPort"),
  });
});

describe.each(families)("from a pod, $name", (family: Family) => {
  const ip = family === ipv4 ? "ip" : "ip6";
  const dropClient = (host: Host, hook: string, address: "saddr" | "daddr" = "saddr") =>
    addRules(
      host,
      "inet guard",
      `chain c { type filter hook ${hook} priority 0; ${ip} ${address} ${lab.client.address(family)} meta l4proto tcp drop; }`,
    );
  const nothing = async () => {};

  // biome-ignore format: one case to a row
  it.each<[string, "podOnA" | "podOnB", () => Promise<unknown>, string, RegExp]>([
    ["nothing stops it", "podOnB", nothing, "open", /^The pod reaches the frontend, and each backend/],
    ["nothing listens", "podOnB", nothing, "closed", /reaches the backend's pod, where nothing listens/],
    ["its own node drops it", "podOnB", () => dropClient(lab.nodeA, "forward"), "unreachable", /stops before it leaves this node/],
    ["the backend's node drops it", "podOnB", () => dropClient(lab.nodeB, "forward"), "unreachable", /stops at node-b, though this node's own gets through/],
    ["its node drops the answer", "podOnB", () => dropClient(lab.nodeA, "forward", "daddr"), "unreachable", /the answer stops on this node/],
    ["a policy guards a neighbour", "podOnA", () => dropClient(lab.nodeA, "forward"), "unreachable", /stops on this node, between the two pods/],
  ])("says so if %s", { tags: family === ipv4 ? [] : ["ci"] }, async (_, pod, setUp, reach, finding) => {
    const targetPort = reach === "closed" ? 7001 : 8080;
    const ports = [{ port: 80, protocol: "TCP", targetPort }] as const;
    const web = await lab.service({ families: [family], ports, backends: [lab[pod]], serve: reach !== "closed" });
    await setUp();
    expect(await cliJson(lab.nodeA, "explain", web.name, "--from=pod/shop-1", "--probe")).toMatchObject([
      { from: "pod", probes: { [addressPort(lab[pod].address(family), targetPort)]: reach }, findings: [expect.stringMatching(finding)] },
    ]);
  });
});

it("judges a pod by its own address, and names one that it cannot find or tell from another", async () => {
  const only = (host: Host) => ({ loadBalancerSourceRanges: [`${host.address(ipv4)}/32`] });
  const web = await lab.service({
    type: "LoadBalancer",
    families: [ipv4],
    backends: [lab.podOnB],
    ...only(lab.podOnA),
  });
  const explain = (name: string) =>
    cli(lab.nodeA, "explain", `${web.loadBalancerIP(ipv4)}:80`, `--from=pod/${name}`).ended;
  expect((await explain("shop-1")).stdout).toContain(
    `${lab.client.address(ipv4)} is not in the loadBalancerSourceRanges`,
  );
  expect(await explain("absent")).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('No process of the pod "absent"'),
  });
  const twin = lab.podOnA.spawn(["sleep", "60"], { env: { ...bareEnv(), HOSTNAME: "shop-1" } });
  onTestFinished(async () => void (await twin.stop()));
  await expect
    .poll(async () => (await explain("shop-1")).stderr, { timeout: 5000 })
    .toContain("Several pods");
});
