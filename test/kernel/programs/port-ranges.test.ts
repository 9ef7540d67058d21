/** Tables of packets to the ports of fairlead/port-ranges. */
import { beforeAll, describe, expect, it } from "vitest";
import { families } from "../../lab/family.ts";
import { use } from "../../lab/fixtures.ts";
import { SCTP, type Segment, TCP, UDP } from "../packets-support/build.ts";
import { type Name, type Setup, useScene } from "./scene.ts";
import { Programs } from "./support.ts";

const programs = use(() => Programs.start());
const RANGED = "here, on the same port";

beforeAll(() => programs.store.retain("NodeAddresses", new Set()));

describe.each(families)("$name", (family) => {
  const { only, serve, segment, send, outcomes } = useScene(programs, family);
  const ranged = (text: string, { annotations, ...setup }: Setup = {}): Setup => ({
    annotations: { "fairlead/port-ranges": text, ...annotations },
    ...setup,
  });

  // biome-ignore format: one case to a row
  it.each<[string, string, Segment["protocol"], number, string]>([
    ["the first port", "40000-50000/udp", UDP, 40000, RANGED],
    ["a port inside", "40000-50000/udp", UDP, 45001, RANGED],
    ["the last port", "40000-50000/UDP", UDP, 50000, RANGED],
    ["the port below", "40000-50000/udp", UDP, 39999, "untouched"],
    ["the port above", "40000-50000/udp", UDP, 50001, "untouched"],
    ["another protocol", "40000-50000/udp", TCP, 45001, "untouched"],
    ["TCP by default", "39999-40000,50001", TCP, 50001, RANGED],
    ["a gap between two ranges", "39999-40000,50001", TCP, 45001, "untouched"],
    ["SCTP", "1-65535/sctp", SCTP, 65535, RANGED],
    ["a declared port within a range", "1-100", TCP, 80, "here"],
    ["a declared port beside a range that cannot be read", "1-100,20-10", TCP, 80, "here"],
    ["a port of such an annotation", "1-100,20-10", TCP, 81, "untouched"],
  ])("serves %s", (_, text, protocol, dport, wanted) => {
    serve(ranged(text));
    for (const to of ["clusterIP", "externalIP", "balancer"] as const)
      expect(send(segment("pod", to, { protocol, dport })), to).toBe(wanted);
  });

  const both = { here: {}, there: {} };
  // biome-ignore format: one case to a row
  it.each<[string, Setup, Name, Name, string]>([
    ["policy Local", { spec: { externalTrafficPolicy: "Local" }, backends: both }, "outside", "balancer", RANGED],
    ["loadBalancerSourceRanges", { spec: { loadBalancerSourceRanges: [only("outside")] } }, "pod", "balancer", "source_range"],
    ["the annotation's source ranges", { annotations: { "fairlead/source-ranges": only("pod") } }, "outside", "externalIP", "external_range"],
    ["no NodePort", {}, "outside", "node", "untouched"],
    ["a refusal with no endpoint", { backends: {} }, "pod", "clusterIP", "no_backend"],
  ])("has %s", (_, setup, from, to, wanted) => {
    serve(ranged("40000-50000/tcp,40000-50000/udp,40000-50000/sctp", setup));
    expect(outcomes(from, to, { dport: 45001 })).toBe(wanted);
  });

  it("has one affinity for all its ports", () => {
    serve(ranged("40000-50000", { spec: { sessionAffinity: "ClientIP" }, backends: both }));
    const picks = Array.from({ length: 30 }, (_, i) =>
      send(segment("pod", "clusterIP", { dport: 40000 + 300 * i })),
    );
    expect([...new Set(picks)].join()).toMatch(/^t?here, on the same port$/);
  });
});
