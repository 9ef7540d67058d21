/** Which of a set's backends a new flow gets. */
import { describe, expect, it } from "vitest";
import { families } from "../../lab/family.ts";
import { use } from "../../lab/fixtures.ts";
import { type Segment, TCP, UDP } from "../packets-support/build.ts";
import { type Name, type Setup, useScene } from "./scene.ts";
import { Programs } from "./support.ts";

const programs = use(() => Programs.start());
const PROTOCOLS = [
  { name: "TCP", protocol: TCP },
  { name: "UDP", protocol: UDP },
] as const;

describe.each(families)("$name", (family) => {
  const { serve, segment, send, outcomes } = useScene(programs, family);
  const three = { here: {}, there: {}, remotePod: {} };
  const using = (algorithm: string, more: Setup = {}): Setup => ({
    backends: three,
    annotations: { "fairlead/algorithm": algorithm },
    ...more,
  });

  describe.each(PROTOCOLS)("$name", ({ protocol }) => {
    const picks = (count: number, fields: (i: number) => Partial<Segment> = () => ({})) =>
      Array.from({ length: count }, (_, i) => send(segment("pod", "clusterIP", { protocol, ...fields(i) })));

    it.each(["random", "maglev", "round-robin"])("is even with %s, after a backend has left", (algorithm) => {
      serve(using(algorithm, { backends: { otherNode: {}, ...three } }));
      serve(using(algorithm));
      const all = picks(1500);
      const counts = Object.keys(three).map((name) => all.filter((each) => each === name).length);
      expect(counts.reduce((a, b) => a + b)).toBe(1500);
      // Chi-square with two degrees of freedom passes 32 once in nine million fair runs.
      expect(
        counts.reduce((sum, n) => sum + (n - 500) ** 2 / 500, 0),
        `${counts}`,
      ).toBeLessThan(32);
    });

    it("takes each in turn with round-robin", () => {
      serve(using("round-robin"));
      const all = picks(12);
      expect([new Set(all).size, all.slice(3)]).toEqual([3, all.slice(0, 9)]);
    });

    it("takes the one with fewer connections with least-connections", () => {
      serve(using("least-connections", { backends: { balancer: {} } }));
      picks(6);
      serve(using("least-connections", { backends: { balancer: {}, otherNode: {} } }));
      expect(picks(6)).toEqual(Array(6).fill("otherNode"));
      for (const [key] of [...programs.loaded.tables.load_counts.entries()])
        programs.loaded.tables.load_counts.delete(key);
    });
  });

  it("gives a Maglev client the same backend, in whatever order those came", () => {
    const picks = () =>
      Array.from({ length: 60 }, (_, i) => send(segment("pod", "clusterIP", { sport: 41000 + i })));
    serve(using("maglev"));
    const first = picks();
    for (const backends of [{}, { remotePod: {} }, { there: {}, remotePod: {} }, three])
      serve(using("maglev", { backends }));
    expect([new Set(first).size, picks()]).toEqual([3, first]);
  });

  it("goes by the address alone with Maglev and session affinity", () => {
    const { affinity } = programs.loaded.tables;
    serve(using("maglev", { spec: { sessionAffinity: "ClientIP" } }));
    const picks = Array.from({ length: 20 }, () => {
      for (const [key] of [...affinity.entries()]) affinity.delete(key);
      return send(segment("pod", "clusterIP"));
    });
    expect(new Set(picks).size).toBe(1);
  });

  it("keeps each client's own affinity, until its backend leaves the set", () => {
    const spec = { sessionAffinity: "ClientIP" };
    const draining = { conditions: { ready: false, serving: true, terminating: true } };
    // biome-ignore format: one step to a row
    const steps: [Setup["backends"], Name, string][] = [
      [{ here: {} }, "pod", "here"],
      [{ here: draining, node: {} }, "outside", "node"],
      [{ here: {}, node: {} }, "pod", "here"],
      [{ here: {}, node: {} }, "outside", "node"],
      [{ here: {}, node: draining }, "outside", "here"],
    ];
    for (const [backends = {}, client, wanted] of steps) {
      serve({ spec, backends });
      expect(outcomes(client, "balancer")).toBe(wanted);
    }
  });
});
