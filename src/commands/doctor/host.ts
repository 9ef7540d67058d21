import { statSync } from "node:fs";
import { release } from "node:os";
import { whyUnsupported } from "../../datapath/kernel-support.ts";
import { defersToKubeProxy } from "../../datapath/lease.ts";
import { resizeMaps } from "../../datapath/maps/sizes.ts";
import type { RuleOptions } from "../../datapath/nftables/chain.ts";
import { ruleset } from "../../datapath/nftables/ruleset.ts";
import { HISTORY } from "../../datapath/state/layouts.ts";
import { loadRemedy } from "../../datapath/state/objects.ts";
import { Pins } from "../../datapath/state/pins.ts";
import { messageOf } from "../../fault.ts";
import { missingCapabilities } from "../../host/capabilities.ts";
import { coverageProblems } from "../../host/coverage.ts";
import { BPFFS, CGROUP2, locate } from "../../host/mounts.ts";
import { cgroupTree, ifReadable } from "../../host/processes.ts";
import { forwardingProblems } from "../../host/sysctls.ts";
import { familyOf } from "../../model/address.ts";
import { causeAndRemedy, type Finding, fatal, notChecked, ok, orOk, warning } from "../../model/finding.ts";
import { loadNative, OBJECT_PATH } from "../../native.ts";
import { agentIsRunning, isMovingFlows } from "../shared/state.ts";
import { socketHooks } from "../shared/status.ts";
import type { NodeUnderCheck } from "./node.ts";

/** With these the table has every kind of rule. */
const TRIAL_OPTIONS: RuleOptions = {
  podDetection: { by: "device" },
  localhostNodePorts: true,
  localhostHostPorts: true,
  masqueradeBit: 14,
  masqueradePorts: undefined,
  timeouts: { udp: 30, udpStream: 120 },
};

export function privileges(): Finding[] {
  const missing = missingCapabilities().join(", ");
  if (!missing) return [ok("This process has the capabilities that the agent needs.")];
  return [
    fatal(`This process lacks ${missing}.`, "Run it as root, or add these capabilities to its container."),
  ];
}

/** A kernel's number says little, since distributions backport features. Nothing is pinned or attached. */
function trialLoad(): Finding {
  const native = loadNative();
  const unsupported = whyUnsupported(native, ruleset(TRIAL_OPTIONS));
  if (unsupported) return fatal(...causeAndRemedy(unsupported));
  const object = native.openObject(OBJECT_PATH);
  const small = { maxFrontends: 64, maxBackends: 64, maxFlows: 64, maxAffinities: 64, maxMaglevTables: 10 };
  try {
    resizeMaps(object, small, native.possibleCpus());
    object.load();
    return ok(`Linux ${release()} loads the programs and the nftables table.`);
  } catch (error) {
    return fatal(`Linux ${release()} refuses the programs: ${messageOf(error)}.`, loadRemedy(error));
  } finally {
    object.close();
  }
}

export function kernel(node: NodeUnderCheck): Finding[] {
  if (missingCapabilities().length > 0)
    return [notChecked("Loading the programs takes privileges.", "Run doctor as root.")];
  const running = node.state()?.pins.list("programs").length;
  return [running ? ok(`Linux ${release()} has loaded the programs.`) : trialLoad()];
}

export function agent(node: NodeUnderCheck): Finding[] {
  let pins: Pins;
  try {
    pins = new Pins(locate(BPFFS, node.bpfRoot));
  } catch (error) {
    if (node.bpfRoot !== undefined) return [fatal(...causeAndRemedy(messageOf(error)))];
    return [
      warning("No bpffs is mounted.", "The chart mounts one. Without it, run: mount -t bpf bpf /sys/fs/bpf"),
    ];
  }
  // The pins and the lock are the same in every layout, so this finds what any release has left.
  const pinned = ["maps", "links"].some((name) => statSync(pins.path("", name), { throwIfNoEntry: false }));
  if (!pinned) return [ok("Fairlead is not installed, and a bpffs is ready for it.")];
  const findings: Finding[] = [];
  const state = pins.version() === HISTORY.version ? node.state() : undefined;
  const yields = state && defersToKubeProxy(state.nftables) ? " The node has yielded to kube-proxy." : "";
  if (!agentIsRunning({ native: loadNative(), pins }))
    findings.push(
      warning(
        // `kubectl fairlead doctor` knows this finding by its first words.
        `The agent is not running, so the maps follow no change.${yields}`,
        "Start it, or remove its state with `fairlead cleanup`.",
      ),
    );
  if (state && isMovingFlows(state))
    findings.push(
      warning(
        "An upgrade has not finished moving the flows, so the old programs and their table may still serve.",
        "Keep the agent running until it has, which takes seconds.",
      ),
    );
  return orOk(findings, `The agent is running on ${pins.root}.`);
}

export function cgroup(node: NodeUnderCheck): Finding[] {
  let top: string;
  try {
    top = locate(CGROUP2, node.cgroupRoot);
  } catch (error) {
    return [fatal(...causeAndRemedy(messageOf(error)))];
  }
  const state = node.state();
  const hooks = state ? socketHooks(state) : [];
  const loose = hooks.filter(({ cgroupId }) => cgroupId === null).map(({ hook }) => hook);
  if (loose.length > 0)
    return [
      warning(`Socket hooks are not attached: ${loose.join(", ")}.`, "Restart the agent, and read its log."),
    ];
  const id = hooks[0]?.cgroupId;
  // A cgroup's id is its folder's inode number.
  const hooked = id ? cgroupTree(top).find((path) => ifReadable(() => statSync(path).ino) === id) : top;
  if (hooked === undefined)
    return [
      notChecked(
        `The hooks are on cgroup ${id}, which is not below ${top}.`,
        "Name the node's cgroup2 mount with --cgroup-root.",
      ),
    ];
  const gaps = coverageProblems(hooked).map((problem) => warning(...causeAndRemedy(problem)));
  return orOk(gaps, `${hooked} covers the node.`);
}

export function forwarding(node: NodeUnderCheck): Finding[] {
  const findings = forwardingProblems(loadNative().addresses()).map((problem) => {
    // Many nodes of an IPv4 cluster have an IPv6 address that no Service uses.
    const used =
      problem.startsWith("IPv4") ||
      [...(node.state()?.tables.frontends.entries() ?? [])].some(([{ addr }]) => familyOf(addr) === "IPv6");
    return (used ? fatal : warning)(...causeAndRemedy(problem));
  });
  return orOk(findings, "The node forwards each family that it has an address in.");
}
