import { HOOKS } from "../../datapath/attach/device-hooks.ts";
import { hasTcx } from "../../datapath/kernel-support.ts";
import { causeAndRemedy, type Finding, ok, orOk, warning } from "../../model/finding.ts";
import { firstFew } from "../../model/text.ts";
import { type Hook, loadNative, type TcFilter } from "../../native.ts";
import { hasIngressHook, whyUnserved } from "../../plan/devices.ts";
import type { State } from "../shared/state.ts";
import { deviceStatus } from "../shared/status.ts";
import type { NodeUnderCheck } from "./node.ts";

/** Finds a qdisc or filter that keeps our clsact filter off a device. Neither is in the way of a TCX link. */
function obstacle(name: string, index: number): [string, string] | undefined {
  const native = loadNative();
  if (native.ingressQdisc(index) === "ingress") {
    return [
      `${name} has an ingress qdisc, which keeps Fairlead off it on a kernel with no TCX.`,
      `Upgrade to Linux 6.6, or turn off what adds it, such as the CNI's bandwidth plugin, and run: tc qdisc del dev ${name} ingress`,
    ];
  }
  if (!native.filters(index, "ingress").some(({ priority, kind }) => priority === 1 && kind !== "bpf"))
    return undefined;
  return [
    `${name} has another kind of ingress filter at priority 1, which Fairlead needs on a kernel with no TCX.`,
    "Upgrade to Linux 6.6, or move that filter to priority 2 or later.",
  ];
}

export function devices(node: NodeUnderCheck): Finding[] {
  const state = node.state();
  const statuses = new Map((state ? deviceStatus(state) : []).map((status) => [status.index, status]));
  // The nftables table serves a device that has no hook, only with a rougher choice of backend.
  const findings = node.unserved().map((link) => warning(...causeAndRemedy(whyUnserved(link))));
  const unhooked: string[] = [];
  for (const { link, entry } of node.devices().filter((device) => device.link.up)) {
    const status = statuses.get(link.index);
    // The agent knows the Node's addresses, and so knows the role better.
    const known = { ...entry, ...state?.tables.devices.get(link.index) };
    if (!hasIngressHook({ link, entry: known }) || status?.ingress) continue;
    const found = obstacle(link.name, link.index);
    if (found && !hasTcx(loadNative())) findings.push(warning(...found));
    else if (status) unhooked.push(`${link.name} (ingress)`);
  }
  if (unhooked.length > 0)
    findings.push(
      warning(
        `Fairlead is not attached to ${firstFew(unhooked)}.`,
        "Start the agent. If it runs, its log says why it cannot attach.",
      ),
    );
  return orOk(findings, state ? "Every device has its programs." : "No qdisc or filter is in the way.");
}

/** The kernel lists filters in the order that it runs them. */
function ahead(filters: readonly TcFilter[]): string[] {
  const ours = filters.findIndex(({ name }) => name?.startsWith("fl_"));
  return filters.slice(0, Math.max(ours, 0)).map(({ name, kind }) => name ?? `a ${kind} filter`);
}

function linkedAhead({ native, pins }: State, index: number, hook: Hook): string[] {
  const link = native.openLink(pins.path("links", `${hook}-${index}`));
  const ids = native.tcxPrograms(index, hook);
  const ours = ids.indexOf(link.info().programId);
  link.close();
  return ids.slice(0, Math.max(ours, 0)).map((id) => `BPF program ${id}`);
}

export function programOrder(node: NodeUnderCheck): Finding[] {
  const state = node.state();
  if (!state) return [ok("Fairlead will attach ahead of the tc programs that are there.")];
  const statuses = deviceStatus(state);
  const findings = statuses.flatMap((status) =>
    HOOKS.flatMap((hook) => {
      const first =
        status[hook] === "tcx"
          ? linkedAhead(state, status.index, hook)
          : ahead(state.native.filters(status.index, hook));
      if (first.length === 0) return [];
      return warning(
        `On the ${hook} of ${status.name}, Fairlead runs after ${firstFew(first)}, and sees only what that passes on with TC_ACT_UNSPEC.`,
        "Have its owner attach it last, or at priority 2 or later.",
      );
    }),
  );
  return orOk(findings, "Fairlead is first on each hook.");
}
