/** With a conntrack helper on a frontend's port, the related flows use the frontend's address. */
import { beforeAll, describe, expect, it } from "vitest";
import { addRules, ip } from "../../kernel/sharing/support.ts";
import { lanRange } from "../../lab/addresses.ts";
import { useBothProxies } from "../../lab/both-proxies.ts";
import { families } from "../../lab/family.ts";
import type { Host } from "../../lab/host.ts";
import type { Lab } from "../../lab/lab.ts";
import type { Service } from "../../lab/objects/service.ts";
import { addIptablesRules, python, startProgram, throughNodeA } from "./support.ts";

const onBoth = useBothProxies("long", { alsoWithKeep: true });

const SET_HELPERS = `udp dport 69 ct helper set "tftp"; tcp dport 21 ct helper set "ftp";`;

const FIREWALLS = {
  nftables: (node: Host) =>
    addRules(
      node,
      "inet helpers",
      `ct helper tftp { type "tftp" protocol udp; }
      ct helper ftp { type "ftp" protocol tcp; }
      chain prerouting { type filter hook prerouting priority mangle; ${SET_HELPERS} }
      chain output { type filter hook output priority mangle; ${SET_HELPERS} }`,
    ),
  iptables: (node: Host) =>
    addIptablesRules(node, "raw", () =>
      ["PREROUTING", "OUTPUT"].flatMap((chain) => [
        `${chain} -p udp --dport 69 -j CT --helper tftp`,
        `${chain} -p tcp --dport 21 -j CT --helper ftp`,
      ]),
    ),
};

/** A remote backend opens its related flow to node-a, which would not know that flow by a masqueraded source. */
const exemptLanFromMasquerade = ({ nodeB }: Lab) =>
  nodeB.nft(
    families
      .map((family) => `insert rule inet cni postrouting ${ip(family)} daddr ${lanRange[family.name]} return`)
      .join("\n"),
  );

onBoth("a conntrack helper", { cni: "routed", prepare: exemptLanFromMasquerade }, (cluster) => {
  let services: { backend: Host; files: Service }[];
  beforeAll(async () => {
    const ports = [
      { port: 69, targetPort: 69, protocol: "UDP" },
      { port: 21, targetPort: 21, protocol: "TCP" },
    ] as const;
    services = await Promise.all(
      [cluster.lab.podOnA, cluster.lab.podOnB].map(async (backend) => {
        const addresses = Object.values(backend.addresses);
        await startProgram(backend, python("transfers.py", "serve", backend.name, ...addresses));
        return { backend, files: await cluster.service({ backends: [backend], ports, serve: false }) };
      }),
    );
  });

  describe.each(Object.entries(FIREWALLS))("set by %s", (_, addHelpers) => {
    it.each([
      { name: "TFTP", mode: "tftp" },
      { name: "passive FTP", mode: "passive" },
      { name: "active FTP", mode: "active" },
    ])("has the data of $name come from the address that was dialled", { tags: ["ci"] }, async ({ mode }) => {
      const { lab } = cluster;
      await addHelpers(lab.nodeA);
      const fetchFrom = async (origin: "outside" | "pod" | "node") => {
        const paths = throughNodeA(origin).filter(({ name }) => !name.startsWith("NodePort"));
        const targets = services.flatMap(({ backend, files }) =>
          paths.flatMap((path) =>
            families.map((family) => ({ backend, address: path.to(lab, files, family)[0] })),
          ),
        );
        const client = { outside: lab.outside, pod: lab.client, node: lab.nodeA }[origin];
        const output = await client.run(
          ...python("transfers.py", mode, ...targets.map(({ address }) => address)),
        );
        expect
          .soft(output.trim().split("\n"), client.name)
          .toEqual(targets.map(({ backend, address }) => `${backend.name} from ${address}`));
      };
      await Promise.all([fetchFrom("outside"), fetchFrom("pod"), fetchFrom("node")]);
    });
  });
});
