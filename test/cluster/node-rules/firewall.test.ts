/** A node's firewall closes a frontend to a client just as it does under kube-proxy. */
import { beforeAll, expect, it } from "vitest";
import { addRules, ip } from "../../kernel/sharing/support.ts";
import { type Cluster, type SetUp, useBothProxies } from "../../lab/both-proxies.ts";
import { type Family, families } from "../../lab/family.ts";
import type { Host } from "../../lab/host.ts";
import { addRealRules } from "../../lab/network/real-rules.ts";
import { slowdown } from "../../lab/wait.ts";
import {
  addIptablesRules,
  answered,
  connect,
  type Dial,
  dialledBy,
  dialsOf,
  type Published,
  publish,
  throughNodeA,
  toFrontend,
  unserved,
} from "./support.ts";

const onBoth = useBothProxies("long", { alsoWithKeep: true });
const ci = { tags: ["ci"] };

/** Has a node shut the clients of these dials out, until the test ends. */
type Ban = (node: Host, dials: readonly Dial[]) => Promise<void>;

const clientsOf = (dials: readonly Dial[], family: Family) => [
  ...new Set(dials.map(({ from }) => from.address(family))),
];

const setsOfClients = (dials: readonly Dial[]) =>
  families
    .map((family) => {
      const type = `${family.name.toLowerCase()}_addr`;
      return `set banned_${ip(family)} { type ${type}; elements = { ${clientsOf(dials, family)} }; }`;
    })
    .join("\n");

const inSet = (family: Family) => `${ip(family)} saddr @banned_${ip(family)}`;

const dropByAddress =
  (table: "raw" | "mangle"): Ban =>
  (node, dials) =>
    addIptablesRules(node, table, (family) =>
      dials
        .filter((dial) => dial.family === family)
        .map(
          ({ from, address, protocol, port }) =>
            `PREROUTING -s ${from.address(family)} -d ${address} -p ${protocol} --dport ${port} -j DROP`,
        ),
    );

const dropBySet =
  (priority: "raw" | "mangle"): Ban =>
  (node, dials) =>
    addRules(
      node,
      "inet closed",
      `${setsOfClients(dials)}
      chain prerouting {
        type filter hook prerouting priority ${priority};
        ${dials.map((dial) => `${inSet(dial.family)} ${toFrontend(dial)} drop`).join("\n")}
      }`,
    );

const BANS: Readonly<Record<string, Ban>> = {
  "a raw PREROUTING rule drops by address": dropByAddress("raw"),
  "a mangle PREROUTING rule drops by address": dropByAddress("mangle"),
  "a raw prerouting rule drops by set": dropBySet("raw"),
  "a mangle prerouting rule drops by set": dropBySet("mangle"),
  "fail2ban rejects in FORWARD": (node, dials) =>
    addIptablesRules(node, "filter", (family) =>
      clientsOf(dials, family).map((client) => `FORWARD -s ${client} -j REJECT`),
    ),
  "CrowdSec drops in forward": (node, dials) =>
    addRules(
      node,
      "inet crowdsec",
      `${setsOfClients(dials)}
      chain forward {
        type filter hook forward priority filter - 10;
        ${families.map((family) => `${inSet(family)} drop`).join("\n")}
      }`,
    ),
};

/** What Felix writes for a preDNAT policy on the uplink. The nodes' own traffic is let in, as its manual asks. */
function addPreDnatPolicy({ lab }: Cluster, allowed: readonly Dial[]): Promise<void> {
  return addIptablesRules(lab.nodeA, "mangle", (family) =>
    [
      "-m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT",
      `-s ${lab.nodeB.address(family)} -p udp --dport 8472 -j ACCEPT`,
      "-p ipv6-icmp -j ACCEPT",
      ...allowed
        .filter((dial) => dial.family === family)
        .map(
          ({ from, address, protocol, port }) =>
            `-s ${from.address(family)} -d ${address} -p ${protocol} --dport ${port} -j ACCEPT`,
        ),
      "-j DROP",
    ].map((rule) => `PREROUTING -i eth0 ${rule}`),
  );
}

const SET_UPS: Readonly<Record<string, SetUp>> = {
  "pods on a bridge, and VXLAN": { cni: "bridge" },
  "routed pods, and Calico's rules": { cni: "routed", rules: "calico" },
};

for (const [name, setUp] of Object.entries(SET_UPS)) {
  onBoth(name, setUp, (cluster, isFairlead) => {
    let published: Published[];
    beforeAll(async () => {
      published = await publish(cluster);
    });
    const fromRouter = () =>
      dialsOf(cluster, published, dialledBy(cluster.lab.router, throughNodeA("outside")));

    it.each(Object.entries(BANS))("shuts out only the clients that %s", ci, async (_, ban) => {
      const banned = dialsOf(cluster, published, throughNodeA("outside", "pod"));
      const others = [...fromRouter(), ...dialsOf(cluster, published, throughNodeA("node"))];
      const [bannedOpen, othersOpen] = [await connect(banned), await connect(others)];
      await ban(cluster.lab.nodeA, banned);
      expect(await answered([...banned, ...bannedOpen])).toEqual([]);
      expect(await unserved([...others, ...othersOpen])).toEqual([]);
    });

    it("serves only the client that Calico's preDNAT policy admits", ci, async () => {
      const allowed = dialsOf(cluster, published, throughNodeA("outside"));
      expect(await unserved(fromRouter())).toEqual([]);
      await addPreDnatPolicy(cluster, allowed);
      const inside = dialsOf(cluster, published, throughNodeA("pod", "node"));
      expect(await unserved([...allowed, ...inside])).toEqual([]);
      expect(await answered(fromRouter())).toEqual([]);
    });

    const { rules } = setUp;
    // Under kube-proxy's iptables mode the flush takes the last NAT rule, and the kernel then stops translating.
    if (!rules || !isFairlead) return;
    it("loses no open connection to iptables -F", ci, async () => {
      const { nodes } = cluster.lab;
      const dials = dialsOf(cluster, published, throughNodeA("outside", "pod", "node"));
      const open = await connect(dials);
      const flush = (policy: string) => `for program in iptables ip6tables; do
          $program -P FORWARD ${policy}
          for table in raw mangle nat filter; do $program -t $table -F; done
        done`;
      await Promise.all(nodes.map((node) => node.sh(flush("ACCEPT"))));
      expect(await unserved(open)).toEqual([]);

      // Under the policy DROP nothing is forwarded until the network plugin and the agent have put their rules back.
      await Promise.all(nodes.map((node) => node.sh(flush("DROP"))));
      await Promise.all(nodes.map((node) => addRealRules(node, rules)));
      await expect.poll(() => unserved(dials), { timeout: 5000 * slowdown }).toEqual([]);
      expect(await unserved(open)).toEqual([]);
    });
  });
}
