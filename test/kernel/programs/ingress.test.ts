/** Tables of packets through tc ingress: this client, this address, these backends. */
import { describe, expect, it } from "vitest";
import { families, ipv4 } from "../../lab/family.ts";
import { use } from "../../lab/fixtures.ts";
import { podObject } from "../../lab/objects/build.ts";
import {
  chunk,
  DESTINATION,
  echoRequest,
  fragments,
  HOP_BY_HOP,
  packet,
  SCTP,
  type Segment,
  UDP,
} from "../packets-support/build.ts";
import { type Name, NODE_PORT, type Setup, useScene } from "./scene.ts";
import { Programs } from "./support.ts";

const programs = use(() => Programs.start());
const DATA = chunk(0, Buffer.alloc(16));

describe.each(families)("$name", (family) => {
  const isV4 = family === ipv4;
  const { address, only, serve, segment, send, outcomes } = useScene(programs, family);
  const draining = { conditions: { ready: false, serving: true, terminating: true } };
  const hinted = (name: string) => ({ hints: { forNodes: [{ name }] } });
  const both = { here: {}, there: {} };
  const external = { externalTrafficPolicy: "Local" };
  const internal = { internalTrafficPolicy: "Local" };
  const ranges = { loadBalancerSourceRanges: [only("outside")] };
  const guarded = (cidr: string) => ({ "fairlead/source-ranges": cidr });

  // biome-ignore format: one case to a row
  it.each<[string, Setup, Name, Name, string]>([
    ["spreads a pod's flows", { backends: both }, "pod", "clusterIP", "here, there"],
    ["masquerades a pod that reaches itself", { backends: { pod: {} } }, "pod", "clusterIP", "pod masqueraded"],
    ["masquerades another node's pod only to a third node", { backends: both }, "remotePod", "node", "here, there masqueraded"],
    ["shows an outside client to a local backend", { backends: both }, "outside", "node", "here, there masqueraded"],
    ["serves an externalIP", {}, "outside", "externalIP", "here"],
    ["serves a load balancer IP", {}, "outside", "balancer", "here"],
    ["hides an outside client on request", { annotations: { "fairlead/client-address": "hide" } }, "outside", "node", "here masqueraded"],
    ["leaves another node's NodePort alone", {}, "pod", "otherNode", "untouched"],
    ["refuses with no endpoint", { backends: {} }, "outside", "node", "no_backend"],
    ["prefers a ready endpoint", { backends: { here: draining, there: {} } }, "pod", "clusterIP", "there"],
    ["falls back on a draining one", { backends: { here: { conditions: { ready: false, serving: false } }, there: draining } }, "pod", "clusterIP", "there"],
    ["follows node hints", { backends: { here: hinted("node-b"), there: hinted("node-a") } }, "pod", "clusterIP", "there"],
    ["ignores hints that some endpoint lacks", { backends: { here: {}, there: hinted("node-a") } }, "pod", "clusterIP", "here, there"],
    ["keeps outside clients here under policy Local", { spec: external, backends: { here: draining, there: {} } }, "outside", "balancer", "here"],
    ["gives pods all backends under it", { spec: external, backends: both }, "pod", "balancer", "here, there"],
    ["drops under it with no local backend", { spec: external, backends: { there: {} } }, "outside", "node", "no_local_backend"],
    ["never hides a client under it", { spec: external, annotations: { "fairlead/client-address": "hide" } }, "outside", "node", "here"],
    ["keeps a ClusterIP here under internal policy Local", { spec: internal, backends: both }, "pod", "clusterIP", "here"],
    ["drops under that with no local backend", { spec: internal, backends: { there: {} } }, "pod", "clusterIP", "no_local_backend"],
    ["admits a client of the source ranges", { spec: ranges }, "outside", "balancer", "here"],
    ["drops any other, pods too", { spec: ranges }, "pod", "balancer", "source_range"],
    ["leaves the NodePort open beside them", { spec: ranges }, "pod", "node", "here"],
    ["guards a NodePort by the annotation", { annotations: guarded(only("pod")) }, "outside", "node", "external_range"],
    ["leaves the ClusterIP open beside that", { annotations: guarded(only("outside")) }, "pod", "clusterIP", "here"],
    ["wants a client in both kinds of ranges", { spec: ranges, annotations: guarded(only("pod")) }, "pod", "balancer", "source_range"],
    ["closes a family that has no range", { annotations: guarded(isV4 ? "::/0" : "0.0.0.0/0") }, "outside", "externalIP", "external_range"],
    ["closes when the annotation cannot be read", { annotations: guarded("everyone") }, "outside", "node", "external_range"],
  ])("%s", (_, setup, from, to, wanted) => {
    serve(setup);
    expect(outcomes(from, to)).toBe(wanted);
  });

  // biome-ignore format: one case to a row
  it.each<[string, Partial<Segment>, string]>([
    ["a SYN with ECN's flags", { flags: 0xc2 }, "here"],
    ["a SYN-ACK", { flags: 0x12 }, "untouched"],
    ["a later segment", { flags: 0x10 }, "untouched"],
    ["a SYN with a reset", { flags: 0x06 }, "untouched"],
    ["SCTP's data", { protocol: SCTP, payload: DATA }, "untouched"],
    ["UDP with no checksum", { protocol: UDP, noChecksum: true }, "here"],
    ["options or extension headers", { extras: [HOP_BY_HOP, DESTINATION] }, "here"],
    ["another port", { dport: 81 }, "untouched"],
    ["a loopback address", { dst: family.loopback, dport: NODE_PORT }, "untouched"],
  ])("reads %s", (_, fields, wanted) => {
    serve();
    expect(send(segment("outside", "balancer", fields))).toBe(wanted);
  });

  it("tags only a first fragment, and no ping or packet that is cut short", () => {
    serve();
    const sent = segment("outside", "balancer", { protocol: UDP, payload: Buffer.alloc(64) });
    const whole = packet(segment("outside", "balancer"));
    const all = [...fragments(sent, 40), echoRequest(sent), whole.subarray(0, isV4 ? 30 : 50)];
    expect(all.map((bytes) => send(sent, bytes))).toEqual(["here", ...Array(3).fill("untouched")]);
  });

  it("clears a tag that it did not write, and keeps any other priority", () => {
    const sent = segment("outside", "otherNode");
    expect([0xfb00_0040, 6].map((priority) => send(sent, packet(sent), priority))).toEqual([
      "untouched",
      "priority 6",
    ]);
  });

  it("keeps a UDP flow on its backend while that serves, and then moves it", () => {
    const sent = segment("pod", "clusterIP", { protocol: UDP });
    const steps: Setup["backends"][] = [{ here: {} }, { here: draining, there: {} }, { there: {} }, both, {}];
    const seen = steps.map((backends = {}) => {
      serve({ backends });
      return send(sent);
    });
    expect(seen).toEqual(["here", "here", "there", "there", "no_backend"]);
  });

  it("keeps a client with affinity on one backend", () => {
    const spec = { sessionAffinity: "ClientIP" };
    serve({ spec, backends: { there: {} } });
    expect(outcomes("pod", "clusterIP")).toBe("there");
    serve({ spec, backends: both });
    expect(outcomes("pod", "externalIP")).toBe("there");
  });

  it("gives a hostPort the node's address, and never a load balancer's", () => {
    const ports = [80, NODE_PORT].map((hostPort) => ({ containerPort: 8080, hostPort }));
    serve({}, podObject("ingress", "node-a", [address("remotePod")], ports));
    const dials = [
      segment("outside", "node", { dport: 80 }),
      segment("outside", "balancer"),
      segment("outside", "node"),
    ];
    expect(dials.map((sent) => send(sent))).toEqual(["remotePod", "here", "here"]);
  });
});
