/** Which dials the connect() hook resolves. No test run reaches that hook, so fl_explain asks the hook's own function. */
import { describe, expect, it } from "vitest";
import { askAboutConnections, type Question } from "../../../src/commands/shared/ask.ts";
import { openState } from "../../../src/commands/shared/state.ts";
import type { Settings } from "../../../src/datapath/maps/layout.ts";
import { families } from "../../lab/family.ts";
import { use } from "../../lab/fixtures.ts";
import { type Name, NODE_PORT, type Setup, useScene } from "./scene.ts";
import { Programs } from "./support.ts";

const programs = use(() => Programs.start());

describe.each(families)("$name", (family) => {
  const { address, only, serve } = useScene(programs, family);
  const annotated = (name: string, text: string): Setup => ({ annotations: { [`fairlead/${name}`]: text } });
  const ranges = { spec: { loadBalancerSourceRanges: [only("pod")] } };
  type Dial = [origin: Question["origin"], to: Name | "localhost", protocol?: Question["protocol"]];

  // biome-ignore format: one case to a row
  it.each<[string, Setup, Partial<Settings>, Dial, string]>([
    ["a pod's TCP", {}, {}, ["pod", "clusterIP"], "socket"],
    ["the node's TCP", {}, {}, ["node", "balancer"], "socket"],
    ["the node's localhost", {}, {}, ["node", "localhost"], "socket"],
    ["UDP", {}, {}, ["pod", "clusterIP", "udp"], "packet"],
    ["SCTP", {}, {}, ["node", "clusterIP", "sctp"], "packet"],
    ["session affinity", { spec: { sessionAffinity: "ClientIP" } }, {}, ["node", "clusterIP"], "packet"],
    ["a frontend with source ranges", ranges, {}, ["pod", "balancer"], "packet"],
    ["another frontend of that Service", ranges, {}, ["pod", "node"], "socket"],
    ["the annotation's source ranges", annotated("source-ranges", only("pod")), {}, ["node", "node"], "packet"],
    ["localhost beside those", annotated("source-ranges", only("pod")), {}, ["node", "localhost"], "socket"],
    ["a pod under --masquerade-all", {}, { masqueradeAll: true }, ["pod", "clusterIP"], "packet"],
    ["the node under it", {}, { masqueradeAll: true }, ["node", "clusterIP"], "socket"],
    ["a pod under --socket-lb=host", {}, { podSockets: false }, ["pod", "clusterIP"], "packet"],
    ["a Service that overrides that", annotated("socket-lb", "all"), { podSockets: false }, ["pod", "clusterIP"], "socket"],
    ["a Service that asks for it", annotated("socket-lb", "host"), {}, ["pod", "clusterIP"], "packet"],
    ["the node beside that", annotated("socket-lb", "host"), {}, ["node", "clusterIP"], "socket"],
  ])("%s", (_, setup, flags, [origin, to, protocol = "tcp"], wanted) => {
    const { settings } = programs.loaded.tables;
    settings.set(0, { ...(settings.get(0) as Settings), ...flags });
    serve(setup);
    const frontend = {
      addr: to === "localhost" ? family.loopback : address(to),
      port: to === "localhost" || to === "node" ? NODE_PORT : 80,
    };
    const ask = askAboutConnections(openState(programs.bpffs));
    const answer = ask({ client: family.unspecified, frontend, backend: frontend, protocol, origin, skip: 0 });
    expect([answer.finding, answer.socketPath ? "socket" : "packet"]).toEqual(["frontend", wanted]);
  });
});
