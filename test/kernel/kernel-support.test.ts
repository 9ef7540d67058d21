/** @module-tag ci */
import { readdirSync } from "node:fs";
import { expect, it } from "vitest";
import { fairlead } from "../lab/agent.ts";
import { useLab } from "../lab/fixtures.ts";
import { onOldKernel } from "../lab/old-kernel.ts";

const lab = useLab({ agents: false });

const spoiling = (from: string, to: string) => () => onOldKernel(`SPOIL=${from} ${to}`);
/** The kernel is asked for something of another name. The attribute's length tells it from a chain's name. */
const without = (name: string) => {
  const attribute = (type: number, text: string) =>
    Buffer.from([5 + text.length, 0, type, 0, ...Buffer.from(text), 0]).toString("hex");
  const type = name === "nat chain" ? 7 : 1;
  const word = name.replace(" chain", "");
  return spoiling(attribute(type, word), attribute(type, word.toUpperCase()));
};
const hidingBtf = async () => [
  ..."unshare --mount sh -ec".split(" "),
  'mount -t tmpfs none /sys/kernel/btf; exec "$@"',
  "-",
];

const LACKS: [string, () => Promise<string[]>][] = [
  ["CONFIG_DEBUG_INFO_BTF", hidingBtf],
  // The subsystem that a transaction is for.
  ["CONFIG_NF_TABLES", spoiling("0000000a", "0000000f")],
  ["module nft_chain_nat", without("nat chain")],
  ["module nft_ct", without("ct")],
  ["module nft_fib_inet", without("fib")],
  ["module nft_hash", without("hash")],
  ["module nft_masq", without("masq")],
  ["module nft_nat", without("nat")],
  ["module nft_redir", without("redir")],
  ["module nft_reject_inet", without("reject")],
  // The key of a ct expression.
  ["CONFIG_NF_CONNTRACK_ZONES", spoiling("0800020000000011", "0800020000000063")],
  // The flags of a set.
  ["sets of concatenated ranges", spoiling("0800030000000084", "0800030080000084")],
  // The type and flags of a request.
  ["module nf_conntrack_netlink", spoiling("01010500", "010f0500")],
  // The family, protocol and states of a request.
  ["module udp_diag", spoiling("0211000080000000", "02fd000080000000")],
];

it.each(LACKS)("refuses to start on a kernel that lacks it, and names %s", async (name, wrapper) => {
  const agent = lab.spawnAgent(lab.nodeA, { wrapper: await wrapper() });
  const { code, stderr } = await agent.process.ended;
  expect(stderr).toMatch(new RegExp(`^fairlead: The kernel lacks .*${name}.*\\. Use a kernel .*\\n$`));
  expect(stderr).not.toContain(", and the");
  expect(code).toBe(1);
  expect(readdirSync(`${lab.nodeA.bpffs}/fairlead`)).toEqual([]);
});

it("has doctor try the table before an install, and leave the ruleset as it was", async () => {
  const doctor = async (wrapper: string[]) =>
    (await lab.nodeB.spawn([...wrapper, ...fairlead, "doctor", "--bpf-root", lab.nodeB.bpffs]).ended).stdout;
  const ruleset = () => lab.nodeB.run("nft", "--stateless", "list", "ruleset");
  const before = await ruleset();
  expect(await doctor(await without("fib")())).toMatch(/^kernel +fatal +The kernel lacks .*nft_fib_inet/m);
  // Distributions backport features.
  expect(await doctor(["setarch", "--uname-2.6"])).toMatch(/^kernel +ok +Linux 2\.6/m);
  expect(await ruleset()).toBe(before);
});

it.each([
  "--conntrack-udp-timeout-stream=1200h",
  "--detect-local-mode=InterfaceNamePrefix --pod-interface-name-prefix=longer-than-any-name",
])("starts with %s, which no rule could hold", async (flags) => {
  const agent = await lab.startAgent(lab.nodeB, { flags: flags.split(" ") });
  expect(agent.complaints).toEqual([]);
  await agent.stop();
});
