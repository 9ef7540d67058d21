/** The one reader of netfilter, on rules that the real programs have written. */
import { describe, expect, it } from "vitest";
import { useLab } from "../lab/fixtures.ts";
import { bareEnv } from "../lab/host.ts";

const lab = useLab({ agents: false });
const source = (name: string) => JSON.stringify(new URL(`../../src/netfilter/${name}.ts`, import.meta.url));

/** Runs a script on node-a, with `tables` in scope. */
async function ask(names: string[], expression: string): Promise<unknown> {
  const script = `const { readTables } = await import(${source("tables")});
    const { verdicts } = await import(${source("trace")});
    const { demanded, rulesIn } = await import(${source("rules")});
    const tables = await readTables(${JSON.stringify(names)});
    console.log(JSON.stringify(${expression}));`;
  const command = [
    process.execPath,
    "--import",
    import.meta.resolve("tsx"),
    "--input-type=module",
    "-e",
    script,
  ];
  return JSON.parse(await lab.nodeA.spawn(command, { env: bareEnv() }).output());
}

const PACKET = {
  family: "IPv4",
  protocol: "udp",
  src: "203.0.113.1",
  dst: "10.244.1.2",
  dport: 8472,
  iif: { name: "lo", index: 1 },
  oif: { name: "cni0", index: 9 },
};

/** Whether each rule, in a chain of its own, drops that packet. */
const EACH_CHAIN = `Object.fromEntries(tables.flatMap((table) => [...table.chains.keys()].filter((name) => /^r\\d/.test(name))
  .map((name) => [table.program + name, [...verdicts(table, name, ${JSON.stringify(PACKET)})].sort().join(" or ")])))`;
const [YES, NO, MAYBE] = ["drop", "accept", "accept or drop"];

describe("a rule", { tags: ["ci"] }, () => {
  it("demands an address only if it names all of it", async () => {
    const ranges = ["127.0.0.0/8", "10.0.0.0/23", "10.0.0.1/32"];
    await lab.nodeA.sh(
      ranges.map((range) => `iptables-nft -t raw -A OUTPUT -d ${range} -j ACCEPT`).join("\n"),
    );
    const addresses = `rulesIn(tables[0]).map(({ rule }) => demanded(rule, "daddr", 4)?.join(".") ?? null)`;
    expect(await ask(["raw"], addresses)).toEqual([null, null, "10.0.0.1"]);
  });

  it("of iptables means the same in both backends", async () => {
    const rows = Object.entries({
      "-s 203.0.113.0/24": YES,
      "! -s 203.0.112.0/23": NO,
      "-d 10.244.1.3": NO,
      "-o cni+": YES,
      "-o cni": NO,
      "-p udp --dport 8000:9000": YES,
      "-p udp ! --dport 8472": NO,
      "-p tcp --dport 8472": NO,
      "-p udp -m multiport --dports 53,8000:8500": YES,
      "-p udp -m multiport --dports 53,8000,8500": NO,
      "-p udp --sport 53": MAYBE,
      "-m conntrack --ctstate NEW,DNAT": YES,
      "-m conntrack ! --ctstate NEW": NO,
      "-m state --state INVALID": NO,
      "-m mark --mark 1": MAYBE,
      "-m comment --comment '-j ACCEPT'": YES,
    });
    for (const program of ["iptables-nft", "iptables-legacy"])
      await lab.nodeA.sh(
        rows.map(([rule], i) => `${program} -N r${i}; ${program} -A r${i} ${rule} -j REJECT`).join("\n"),
      );
    const expected = ["iptables", "iptables-legacy"].flatMap((program) =>
      rows.map(([, end], i) => [`${program}r${i}`, end]),
    );
    expect(await ask(["filter"], EACH_CHAIN)).toEqual(Object.fromEntries(expected));
  });

  it("of nftables is followed through prefixes, ranges, sets and maps", async () => {
    const rows = Object.entries({
      "ip daddr 10.244.0.0/16 drop": YES,
      "ip daddr 10.244.2.0/23 drop": NO,
      "ip6 daddr != ::1 drop": NO,
      "ip saddr { 10.0.0.0/8, 203.0.113.0/31 } drop": YES,
      "ip saddr { 10.0.0.0/8, 203.0.113.0/32, 204.0.0.0/8 } drop": NO,
      "ip saddr { 10.0.0.0/8, 192.0.0.0/2 } drop": YES,
      "udp dport != { 53, 8472 } drop": NO,
      "udp dport != 1-8471 log drop": YES,
      "udp dport < 8472 drop": NO,
      "udp dport >= 8472 counter reject": YES,
      'iif lo oifname "cn*" drop': YES,
      "ct state vmap { established : accept, new : drop }": YES,
      "ct status dnat drop": NO,
      "ip daddr . meta l4proto . th dport vmap { 10.244.1.2 . udp . 8472 : drop }": YES,
      "ip daddr . meta l4proto . th dport vmap { 10.244.1.2 . tcp . 8472 : drop }": NO,
      "ip saddr @banned drop": MAYBE,
      "limit rate over 5/second drop": MAYBE,
      "fib daddr type local drop": MAYBE,
    });
    const chains = rows.map(([rule], i) => `chain r${i} { ${rule}; }`);
    await lab.nodeA.nft(`table inet wall { set banned { type ipv4_addr; }\n${chains.join("\n")}\n}`);
    expect(await ask(["wall"], EACH_CHAIN)).toEqual(
      Object.fromEntries(rows.map(([, end], i) => [`nftablesr${i}`, end])),
    );
  });

  it("gives its targets for DNAT, however they are written", async () => {
    await lab.nodeA.nft(`table inet ports {
      map hostports { type inet_service : ipv4_addr . inet_service; elements = { 80 : 10.0.0.3 . 83 }; }
      chain c { meta l4proto tcp dnat ip to 10.0.0.1:81; meta l4proto tcp dnat ip6 to [fd00::2]:82
        dnat ip to tcp dport map @hostports; }
    }`);
    for (const backend of ["nft", "legacy"])
      await lab.nodeA.sh(`iptables-${backend} -t nat -A OUTPUT -p tcp --dport 9 -j DNAT --to 10.0.0.4:84
        ip6tables-${backend} -t nat -A OUTPUT -p tcp --dport 9 -j DNAT --to [fd00::5]:85`);
    const twice = ["10.0.0.4:84", "[fd00::5]:85"];
    expect(
      await ask(
        ["ports", "nat"],
        "tables.flatMap(rulesIn).flatMap(({ rule }) => rule.action.targets ?? []).sort()",
      ),
    ).toEqual(["10.0.0.1:81", "[fd00::2]:82", "10.0.0.3:83", ...twice, ...twice].sort());
  });
});
