import { spawn } from "node:child_process";
import { once } from "node:events";
import { describe, expect, it } from "vitest";
import { printable } from "../../src/commands/shared/output.ts";
import { Fault } from "../../src/fault.ts";
import { askEach } from "../../src/kubectl/each-node.ts";
import { grouped } from "../../src/kubectl/findings.ts";
import { heedsLabel } from "../../src/kubectl/kube-proxy.ts";
import { inBatches } from "../../src/kubectl/migrate/migrate.ts";
import { UNTIL_INPUT_CLOSES } from "../../src/kubectl/relay.ts";
import { commandLine } from "../../src/kubectl/terminal.ts";
import { isHandedBack } from "../../src/kubectl/unserved.ts";

describe("findings on two nodes", () => {
  const onTwo = (check: string, ...details: string[]) =>
    grouped(details.map((detail, i) => ({ check, result: "warning", detail, remedy: null, node: `n${i}` })));

  it.each([
    ["kube-proxy", "kube-proxy is running: it is process 812.", "kube-proxy is running: it is process 77."],
    ["mesh", "There is a mesh: the proxy ztunnel (40).", "There is a mesh: the proxy ztunnel (4100)."],
    [
      "program-order",
      "On the ingress of veth1a2b3c, it runs first.",
      "On the ingress of veth99ff01, it runs first.",
    ],
    ["conntrack", "It has 950 of 1000 entries.", "It has 970 of 1000 entries."],
  ])("of %s are one if they differ only by chance, and keep each node's words", (check, first, second) => {
    expect(onTwo(check, first, second)).toMatchObject([
      { detail: first, nodes: ["n0", "n1"], variants: { n1: second } },
    ]);
  });

  it.each([
    ["kernel", "Linux 5.10.0 is older than 6.1.", "Linux 5.15.0 is older than 6.1."],
    ["node-ports", "A process listens on 30080.", "A process listens on 30081."],
  ])("of %s stay apart if the number matters", (check, first, second) => {
    expect(onTwo(check, first, second).map(({ nodes }) => nodes)).toEqual([["n0"], ["n1"]]);
  });
});

const nodeNamed = (name: string, labels = {}) => ({
  name,
  labels,
  isLinux: true,
  address: undefined,
  unreachable: undefined,
  pod: undefined,
});

it.each([
  [undefined, false],
  ["false", false],
  ["true", true],
  ["force", true],
  ["", true],
])("reads the hand-back label %j as the chart does", (value, handedBack) => {
  expect(isHandedBack(nodeNamed("a", { "fairlead/hand-back": value }))).toBe(handedBack);
});

it("moves one node first, and then ever more up to a limit", () => {
  expect(inBatches([..."abcdefghijkl"], 4).map((batch) => batch.join(""))).toEqual([
    "a",
    "bc",
    "defg",
    "hijk",
    "l",
  ]);
});

it("takes kube-proxy for kept off a node only if each term of its affinity says so", () => {
  const off = { matchExpressions: [{ key: "fairlead/kube-proxy", operator: "NotIn", values: ["off"] }] };
  const heeds = (...nodeSelectorTerms: object[]) => {
    const affinity = {
      nodeAffinity: { requiredDuringSchedulingIgnoredDuringExecution: { nodeSelectorTerms } },
    };
    return heedsLabel({ spec: { selector: {}, template: { spec: { containers: [], affinity } } } });
  };
  expect([heedsLabel({}), heeds(off), heeds(off, { matchFields: [] })]).toEqual([false, true, false]);
});

it("asks no more nodes at once than it may, and goes on past one that fails", async () => {
  const nodes = [..."abcdefg"].map((name) => nodeNamed(name));
  let [now, most] = [0, 0];
  const replies = await askEach(nodes, 3, async ({ name }) => {
    most = Math.max(most, ++now);
    await new Promise((resolve) => setTimeout(resolve, name === "a" ? 30 : 1));
    now--;
    if (name === "b") throw new Fault("!");
    return name;
  });
  expect(most).toBe(3);
  expect(replies.map(({ value, error }) => value ?? error).join("")).toBe("a!cdefg");
});

it("prints control codes as text, and JSON as the same JSON", () => {
  expect(printable("a\u001b[2J\r\nb\u009b")).toBe("a\\u001b[2J\\u000d\nb\\u009b");
  const value = { name: "\u009b\u202e" };
  expect(JSON.parse(printable(JSON.stringify(value, undefined, 2)))).toEqual(value);
});

it("quotes a command so that a shell reads the same words", () => {
  expect(commandLine(["kubectl", "--context=it's $(mine)"])).toBe("kubectl '--context=it'\\''s $(mine)'");
});

describe("a relayed command", () => {
  const start = (...command: string[]) => spawn("bash", ["-c", UNTIL_INPUT_CLOSES, "relay", ...command]);

  it("gives its status, however soon it ends", async () => {
    const ends = await Promise.all(Array.from({ length: 60 }, () => once(start("/bin/false"), "close")));
    expect(ends).toEqual(Array(60).fill([1, null]));
  });

  it("runs until its input closes", async () => {
    const shell = start("sh", "-c", "sleep 0.2; echo running; exec sleep 60");
    await once(shell.stdout, "data");
    shell.stdin.end();
    expect(await once(shell, "close")).toEqual([129, null]);
  });
});
