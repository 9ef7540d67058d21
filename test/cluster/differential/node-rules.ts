/** Seeded random rules of the nodes' own. Whatever they block under kube-proxy, they must block under Fairlead. */
import { ip } from "../../kernel/sharing/support.ts";
import { onOutsideLink } from "../../lab/addresses.ts";
import { type Family, familyOf, ipv4 } from "../../lab/family.ts";
import type { Node } from "../../lab/network/node.ts";
import { parse, type Seen } from "./compare.ts";
import { nodeOf, type Path } from "./paths.ts";
import { probeRound, Tally } from "./round.ts";
import { type BackendName, backendHosts, type Random } from "./states.ts";
import type { Twins } from "./twins.ts";

const RULES_OF_EACH_KIND = 2;
/** Besides the paths at which the rules are aimed. */
const OTHER_PATHS = 100;

/** A path, and one pod that has answered on it. A rule is aimed at a flow, so that it surely blocks something. */
interface Flow {
  readonly path: Path;
  readonly family: Family;
  readonly backend: BackendName;
  readonly targetPort: string;
}

/** What one rule adds to the node that picks its flow's backend. */
interface Rule {
  /** nftables rules. `output` is for the node's own requests. */
  readonly prerouting?: string;
  readonly forward?: string;
  readonly output?: string;
  /** Arguments of `ip`. */
  readonly commands?: readonly string[];
}

const isNode = (name: string) => name === "node-a" || name === "node-b";
const protocolOf = ({ path }: Flow) => path.dial.protocol.toLowerCase();
const addressOf = ({ backend, family }: Flow) => backendHosts[backend].addresses[family.name];

const toFrontend = (flow: Flow) =>
  `${ip(flow.family)} daddr ${flow.path.dial.address} ${protocolOf(flow)} dport ${flow.path.dial.port}`;
const toBackend = (flow: Flow) =>
  `${ip(flow.family)} daddr ${addressOf(flow)} ${protocolOf(flow)} dport ${flow.targetPort}`;

/**
 * Matches any client, unless the flow's own arrives with its own address. Between the nodes the proxies masquerade
 * differently, on purpose.
 */
function fromClient({ path: { dial, via }, family }: Flow): string {
  if (dial.origin === "outside") return `${ip(family)} saddr ${onOutsideLink(2)[family.name]}`;
  const isOwnPod = !isNode(dial.origin) && nodeOf(dial.origin) === via;
  return isOwnPod ? `${ip(family)} saddr ${backendHosts[dial.origin].addresses[family.name]}` : "";
}

const arrives = ({ path }: Flow) => path.dial.origin !== path.via;

interface Kind {
  canBlock(flow: Flow): boolean;
  /** `serial` differs for each rule, and is below 256. */
  draw(flow: Flow, random: Random, serial: number): Rule;
}

const KINDS: Readonly<Record<string, Kind>> = {
  "a drop in prerouting": {
    canBlock: arrives,
    draw: (flow, random) => ({
      prerouting: `${random.pick(["", fromClient(flow)])} ${toFrontend(flow)} drop`,
    }),
  },

  "a drop in forward": {
    canBlock: arrives,
    draw(flow, random) {
      const translated = `ct status dnat ct original ${ip(flow.family)} daddr ${flow.path.dial.address}`;
      const match = random.pick([toBackend(flow), translated]);
      return { forward: `${random.pick(["", fromClient(flow)])} ${match} drop` };
    },
  },

  "a marked route": {
    canBlock: () => true,
    draw(flow, _, serial) {
      const mark = `${toFrontend(flow)} meta mark set meta mark & 0xffffff00 | ${serial}`;
      return {
        prerouting: mark,
        output: mark,
        commands: [
          `route add blackhole ${addressOf(flow)} table ${serial}`,
          `${flow.family === ipv4 ? "-4" : "-6"} rule add fwmark ${serial}/0xff lookup ${serial}`,
        ],
      };
    },
  },

  // No key is ever set, so whatever gets through has left in clear.
  "an xfrm policy": {
    canBlock: ({ backend, path }) => backendHosts[backend].node !== path.via,
    draw(flow) {
      const { family, backend, path, targetPort } = flow;
      const [near, far] = [path.via, backendHosts[backend].node].map(
        (node) => backendHosts[node].addresses[family.name],
      );
      const selector = `src ${family.unspecified}/0 dst ${addressOf(flow)} proto ${protocolOf(flow)} dport ${targetPort}`;
      return {
        commands: [
          `xfrm policy update ${selector} dir out tmpl src ${near} dst ${far} proto esp mode tunnel`,
        ],
      };
    },
  },
};

/** In the tally, once each kind of rule has blocked the flow at which it was aimed. */
export const BLOCKED_BY_EACH_KIND = Object.keys(KINDS).map((kind) => `blocked by ${kind}`);

/** Gives a function that removes the rules again. */
async function addRules(node: Node, rules: readonly Rule[]): Promise<() => Promise<void>> {
  const chain = (hook: "prerouting" | "forward" | "output", type: string) =>
    `chain ${hook} {
      type ${type} hook ${hook} priority mangle;
      ${rules.map((rule) => rule[hook] ?? "").join("\n")}
    }`;
  const run = (commands: readonly string[]) => node.sh(commands.map((command) => `ip ${command}`).join("\n"));
  const commands = rules.flatMap((rule) => rule.commands ?? []);
  await node.nft(`table inet drawn {
    ${chain("prerouting", "filter")}
    ${chain("forward", "filter")}
    ${chain("output", "route")}
  }`);
  await run(commands);
  return async () => {
    const added = commands.filter((command) => command.includes(" add "));
    await node.nft("delete table inet drawn");
    await run([
      ...added.map((command) => command.replace(" add ", " delete ")),
      "xfrm policy flush",
      "xfrm state flush",
    ]);
  };
}

function flowsOf(path: Path, { kubeProxy }: Seen): Flow[] {
  return [...kubeProxy].sort().flatMap((outcome) => {
    const { host, backend } = parse(outcome);
    if (!host || !backend || isNode(host)) return [];
    return {
      path,
      family: familyOf(path.dial.address),
      backend: host,
      targetPort: backend.slice(host.length + 1),
    };
  });
}

/** Draws rules for paths that were answered, gives them to both twins, and compares a sample of the paths again. */
export async function probeUnderNodeRules(
  twins: Twins,
  random: Random,
  before: ReadonlyMap<Path, Seen>,
  tally: Tally,
): Promise<void> {
  // With affinity the twins may keep to different backends, of which a rule would block only one.
  const answered = [...before].filter(
    ([path, { kubeProxy }]) => !path.state.affinity && [...kubeProxy].every((outcome) => parse(outcome).host),
  );
  const flows = answered.flatMap(([path, seen]) => flowsOf(path, seen));
  const drawn = Object.entries(KINDS)
    .flatMap(([name, kind]) =>
      random.some(flows.filter(kind.canBlock), RULES_OF_EACH_KIND).map((flow) => ({ name, kind, flow })),
    )
    .map(({ name, kind, flow }, i) => ({ name, flow, rule: kind.draw(flow, random, i + 1) }));
  const rulesOf = (node: string) =>
    drawn.filter(({ flow }) => flow.path.via === node).map(({ rule }) => rule);

  const nodes = [twins.kubeProxy, twins.fairlead].flatMap(({ lab }) => lab.nodes);
  const removers = await Promise.all(nodes.map((node) => addRules(node, rulesOf(node.name))));
  const others = random.some(answered, OTHER_PATHS).map(([path]) => path);
  const paths = new Set([...drawn.map(({ flow }) => flow.path), ...others]);
  const own = new Tally();
  const after = await probeRound(twins, [...paths], own, "probeBound");
  await Promise.all(removers.map((remove) => remove()));

  const listed = drawn.map(({ flow, rule }) => `    ${flow.path.via}: ${JSON.stringify(rule)}`).join("\n");
  tally.mismatches.push(...own.mismatches.map((mismatch) => `${mismatch}\n  rules:\n${listed}`));
  for (const { name, flow } of drawn) {
    const outcomes = [...(after.get(flow.path)?.kubeProxy ?? [])].map(parse);
    const isBlocked =
      outcomes.some(({ host }) => !host) &&
      !outcomes.some(({ backend }) => backend === `${flow.backend}:${flow.targetPort}`);
    if (isBlocked) tally.count(`blocked by ${name}`);
  }
}
