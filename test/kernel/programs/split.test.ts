/** The shares that a split gives, as the real program picks. */
import type { V1Endpoint } from "@kubernetes/client-node";
import { describe, expect, it } from "vitest";
import { families, ipv4 } from "../../lab/family.ts";
import { use } from "../../lab/fixtures.ts";
import { serviceObject, sliceObject } from "../../lab/objects/build.ts";
import { TCP, UDP } from "../packets-support/build.ts";
import { type Setup, useScene } from "./scene.ts";
import { Programs } from "./support.ts";

const programs = use(() => Programs.start());
const TERMINATING = { conditions: { ready: false, serving: true, terminating: true } };

describe.each(families)("$name", (family) => {
  const { serve, segment, send, outcomes } = useScene(programs, family);
  const hostOf = (n: number) => (family === ipv4 ? `10.1.${n >> 8}.${n & 255}` : `fd01::${n.toString(16)}`);

  /** The target tN has the port 9000 + N. */
  function target(n: number, pods: readonly Partial<V1Endpoint>[], annotations?: Record<string, string>) {
    const ports = ["TCP", "UDP", "SCTP"].map((protocol) => ({
      name: protocol.toLowerCase(),
      protocol,
      port: 9000 + n,
    }));
    const endpoints = pods.map((fields, i) => ({
      addresses: [hostOf(i + 1)],
      nodeName: "node-a",
      ...fields,
    }));
    return [
      serviceObject(`t${n}`, { clusterIP: hostOf(60_000 + n), ports }, undefined, annotations),
      sliceObject(`t${n}`, family, ports, endpoints),
    ];
  }
  const pods = (count: number) => Array(count).fill({});
  const split = (text: string, more: Record<string, string> = {}): Setup => ({
    annotations: { "fairlead/split": text, ...more },
  });
  const pick = (i: number, protocol: typeof TCP | typeof UDP = TCP) =>
    send(segment("pod", "clusterIP", { protocol, src: hostOf(10_000 + (i >> 8)), sport: 2000 + (i & 255) }));
  const targetOf = (backend: string) => Number(/:9(\d+)/.exec(backend)?.[1]);
  const targetsOf = (backends: string) => [...new Set(backends.split(", ").map(targetOf))];

  it.each(family === ipv4 ? ["random", "maglev"] : ["round-robin", "least-connections"])(
    "is within a point of 16 weights over 100,000 picks, with %s",
    { tags: ["ci"] },
    (algorithm) => {
      const weights = [1, 2, 3, 5, 8, 13, 21, 34, 55, 89, 144, 233, 377, 0, 7, 7];
      const targets = weights.flatMap((_, n) => target(n, pods(1 + ((40 - n) % 7) ** 2)));
      serve(
        split(weights.map((weight, n) => `t${n}=${weight}`).join(), { "fairlead/algorithm": algorithm }),
        ...targets,
      );
      const counts = weights.map(() => 0);
      for (let i = 0; i < 100_000; i++) {
        const n = targetOf(pick(i));
        counts[n] = (counts[n] ?? 0) + 1;
      }
      const errors = counts.map((count, n) => Math.abs(count / 1000 - (weights[n] ?? 0) / 9.99));
      expect([Math.max(...errors) < 1, counts[13], counts[0] !== 0], `${counts}`).toEqual([true, 0, true]);
    },
  );

  it("sends the canary no run of connections with round-robin, also after the weights have changed", () => {
    const targets = [...target(1, pods(3)), ...target(2, pods(4))];
    const longestRun = (weights: string) => {
      serve(split(weights, { "fairlead/algorithm": "round-robin" }), ...targets);
      const picks = Array.from({ length: 400 }, (_, i) => targetOf(pick(i))).join("");
      return Math.max(...picks.split("1").map((run) => run.length));
    };
    expect(longestRun("t1=90,t2=10")).toBeLessThanOrEqual(2);
    expect(longestRun("t1=50,t2=50")).toBeLessThanOrEqual(8);
  });

  it("moves few clients of Maglev when a weight changes", () => {
    const targets = [...target(1, pods(5)), ...target(2, pods(2))];
    const [before = [], after = []] = ["t1=90,t2=10", "t1=85,t2=15"].map((weights) => {
      serve(split(weights, { "fairlead/algorithm": "maglev" }), ...targets);
      return Array.from({ length: 3000 }, (_, i) => pick(i));
    });
    expect(before.filter((backend, i) => backend !== after[i]).length).toBeLessThan(300);
  });

  it.each([
    ["is missing", []],
    ["has no pod", target(2, [])],
    ["has no ready pod", target(2, [{ conditions: { ready: false, serving: false } }])],
    ["has only a terminating pod", target(2, [TERMINATING])],
  ])("gives the others the share of a target that %s", (_, second) => {
    serve(split("t1=1,t2=99"), ...target(1, pods(2)), ...second);
    expect(targetsOf(outcomes("pod", "clusterIP"))).toEqual([1]);
  });

  it("falls back to terminating pods, but never to a weight of 0", () => {
    serve(split("t1=0,t2=1"), ...target(1, pods(1)), ...target(2, [TERMINATING]));
    expect(targetsOf(outcomes("pod", "clusterIP"))).toEqual([2]);
    serve(split("t1=0,t2=1"), ...target(1, pods(1)));
    expect(outcomes("pod", "clusterIP")).toBe("no_backend");
  });

  it("may include the Service itself, and does not follow a target's own split", () => {
    serve(split("web=1,t1=1"), ...target(1, pods(1), { "fairlead/split": "t2=1" }), ...target(2, pods(1)));
    expect(outcomes("pod", "clusterIP")).toMatch(/^\S+:9001, here$/);
  });

  it("has the policy and source ranges of the Service that was dialled", () => {
    const targets = [...target(1, [{ nodeName: "node-b" }]), ...target(2, pods(1)), ...target(3, pods(1))];
    serve({ ...split("t1=98,t2=1,t3=1"), spec: { externalTrafficPolicy: "Local" } }, ...targets);
    expect(targetsOf(outcomes("outside", "balancer"))).toEqual([2, 3]);
    expect(targetsOf(outcomes("pod", "clusterIP"))).toContain(1);
    serve(
      { ...split("t1=1"), spec: { loadBalancerSourceRanges: ["192.0.2.0/24", "2001:db8::/64"] } },
      ...targets,
    );
    expect(outcomes("outside", "balancer")).toBe("source_range");
  });

  it("keeps a UDP flow on a target whose weight has become 0", () => {
    const targets = [...target(1, pods(1)), ...target(2, pods(1))];
    serve(split("t1=1,t2=0"), ...targets);
    expect(targetOf(pick(7, UDP))).toBe(1);
    serve(split("t1=0,t2=1"), ...targets);
    expect([targetOf(pick(7, UDP)), targetOf(pick(8, UDP))]).toEqual([1, 2]);
  });
});
