/** Finds what a kernel lacks by trying it, since distributions leave features out and backport others. */
import { existsSync } from "node:fs";
import { codeOf, Fault, messageOf } from "../fault.ts";
import type { Native } from "../native.ts";
import type { Nftables, NftCommand, NftExpression, NftTableName } from "../native-nftables.ts";

const TRIAL_TABLE: NftTableName = { family: "inet", name: "fairlead-trial" };
const NFTABLES =
  "nftables for the inet family (CONFIG_NF_TABLES and CONFIG_NF_TABLES_INET, module nf_tables)";

/** The expressions that are not part of nf_tables itself. */
const EXPRESSIONS: Readonly<Record<string, string>> = {
  ct: "CONFIG_NFT_CT, module nft_ct",
  fib: "CONFIG_NFT_FIB_INET, module nft_fib_inet",
  hash: "CONFIG_NFT_HASH, module nft_hash",
  masq: "CONFIG_NFT_MASQ, module nft_masq",
  nat: "CONFIG_NFT_NAT, module nft_nat",
  redir: "CONFIG_NFT_REDIR, module nft_redir",
  reject: "CONFIG_NFT_REJECT_INET, module nft_reject_inet",
};

/** By the `ct` expression's key. */
const CONNTRACK_FIELDS: Readonly<Record<string, string>> = {
  3: "connection marks (CONFIG_NF_CONNTRACK_MARK)",
  17: "conntrack zones (CONFIG_NF_CONNTRACK_ZONES)",
};

/** Errors that say nothing of the kernel's features. */
const DENIED = /^(EPERM|EACCES|ENOMEM)$/;

interface Refusal {
  readonly code: string | undefined;
  readonly command: number | undefined;
}

function tryOut(nftables: Nftables, commands: readonly NftCommand[]): Refusal | undefined {
  try {
    nftables.commit(TRIAL_TABLE, commands, { dryRun: true });
    return undefined;
  } catch (error) {
    if (error instanceof RangeError || DENIED.test(codeOf(error) ?? "EPERM")) throw error;
    return { code: codeOf(error), command: (error as Partial<Refusal>).command };
  }
}

/** An expression that the kernel does not have at all gives ENOENT. */
function nameOf({ kind, key }: NftExpression, code: string | undefined): string {
  const field = kind === "ct" && code !== "ENOENT" ? CONNTRACK_FIELDS[String(key)] : undefined;
  return field ?? `the nftables expression ${kind} (${EXPRESSIONS[kind] ?? "as in nf_tables of Linux 6.1"})`;
}

function lackInTable(nftables: Nftables, ruleset: readonly NftCommand[]): string | undefined {
  const refusal = tryOut(nftables, ruleset);
  if (!refusal) return undefined;
  const command = ruleset[refusal.command ?? -1];
  if (command?.op === "add set") {
    const type = command.fieldSizes ? "sets of concatenated ranges" : "the type of set";
    return `${type} that nftables needs for ${command.set} (as in nf_tables of Linux 6.1)`;
  }
  if (command?.op === "add chain" && command.base?.type === "nat")
    return "NAT chains in nftables (CONFIG_NF_NAT and CONFIG_NFT_NAT, module nft_chain_nat)";
  if (command?.op !== "add rule") return NFTABLES;
  // The kernel names only the rule, so that is tried with ever more of its expressions.
  const earlier = ruleset.slice(0, refusal.command);
  const refused = command.expressions.find((_, i) =>
    tryOut(nftables, [...earlier, { ...command, expressions: command.expressions.slice(0, i + 1) }]),
  );
  return refused ? nameOf(refused, refusal.code) : `what the chain ${command.chain} needs (${refusal.code})`;
}

function lackInNftables(native: Native, ruleset: readonly NftCommand[]): string | undefined {
  let nftables: Nftables | undefined;
  try {
    nftables = native.openNftables();
    return lackInTable(nftables, ruleset);
  } catch (error) {
    if (codeOf(error) === "EPROTONOSUPPORT") return NFTABLES;
    // To load the programs will fail too, and say why.
    if (DENIED.test(codeOf(error) ?? "")) return undefined;
    throw new Fault(
      `Cannot try the nftables table: ${messageOf(error)}. Check that nftables works on this node.`,
    );
  } finally {
    nftables?.close();
  }
}

function works(attempt: () => unknown): boolean {
  try {
    attempt();
    return true;
  } catch (error) {
    return DENIED.test(codeOf(error) ?? "");
  }
}

function askConntrack(native: Native): void {
  const conntrack = native.openConntrack();
  try {
    conntrack.find({ protocol: "udp", src: "127.0.0.1", dst: "127.0.0.1", sport: 1, dport: 1 });
  } finally {
    conntrack.close();
  }
}

/** A cause and its remedy, if the kernel cannot run the packet path. It changes nothing, but may load modules. */
export function whyUnsupported(native: Native, ruleset: readonly NftCommand[]): string | undefined {
  const lacks = [
    !existsSync("/sys/kernel/btf/vmlinux") && "BTF in /sys/kernel/btf/vmlinux (CONFIG_DEBUG_INFO_BTF)",
    lackInNftables(native, ruleset),
    !works(() => askConntrack(native)) && "ctnetlink (CONFIG_NF_CT_NETLINK, module nf_conntrack_netlink)",
    !works(() => native.listeners("tcp")) && "sock_diag for TCP (CONFIG_INET_DIAG, module tcp_diag)",
    !works(() => native.listeners("udp")) && "sock_diag for UDP (CONFIG_INET_UDP_DIAG, module udp_diag)",
  ].filter(Boolean);
  if (lacks.length === 0) return undefined;
  return `The kernel lacks ${lacks.join(", and ")}. Use a kernel that has it, and let the node load its modules.`;
}

export function hasTcx(native: Native): boolean {
  const loopback = 1;
  try {
    native.tcxPrograms(loopback, "ingress");
    return true;
  } catch (error) {
    if (codeOf(error) === "EINVAL") return false;
    throw error;
  }
}
