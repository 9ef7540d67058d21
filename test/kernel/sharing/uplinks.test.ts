/** Which uplink a reply leaves by. */
import { beforeAll, describe, expect, it, onTestFinished } from "vitest";
import { families, type Pair } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import type { Host } from "../../lab/host.ts";
import { settle } from "../../lab/network/links.ts";
import { cnis } from "../../lab/network/network.ts";
import type { Service } from "../../lab/objects/service.ts";
import { places } from "../../lab/table.ts";
import { addRules, followed, ip, onLink, raise, transports } from "./support.ts";

describe.each(cnis)("%s", (cni) => {
  const lab = useLab({ cni });
  const services = new Map<Host, Service>();
  beforeAll(async () => {
    const add = async (host: Host) =>
      services.set(host, await lab.service({ type: "NodePort", backends: [host] }));
    await Promise.all(places.map(({ backend }) => add(backend(lab))));
  });

  /** Dials NodePorts at `node`, or else ClusterIPs, in each family and protocol. */
  async function expectServed(client: Host, node?: Pair, backends = [...services.keys()]) {
    for (const [backend, web] of [...services].filter(([host]) => backends.includes(host))) {
      for (const { name, family, protocol } of transports) {
        const [peer, peerPort] = node ? [node[family.name], web.nodePort] : [web.clusterIP(family), web.port];
        expect
          .soft(await client.dial(peer, peerPort, { protocol }), `${name} to ${backend.name}`)
          .toMatchObject({ backend: backend.name, peer, peerPort });
      }
    }
  }

  async function addUplink(link: number, options = "") {
    await lab.nodeA.ip(
      `link add eth${link} ${options} type veth peer name lan${link} netns ${lab.router.namespace}`,
    );
    await raise(lab.router, `lan${link}`, link, 1);
    await raise(lab.nodeA, `eth${link}`, link, 11);
    await lab.router.ip(...settle(`lan${link}`));
  }

  describe("two uplinks", () => {
    beforeAll(async () => {
      await addUplink(1);
      await lab.nodeA.sysctl({ "ipv4/conf/eth0/rp_filter": 2, "ipv4/conf/eth1/rp_filter": 2 });
      await followed(lab, onLink(1, 11));
    });

    /** As a cloud does, the router takes each of the node's addresses only from its own link. */
    const checkSources = () =>
      addRules(
        lab.router,
        "inet sources",
        `chain in { type filter hook forward priority 0; ${families
          .map(
            (f) => `iifname lan ${ip(f)} saddr ${onLink(1, 11)[f.name]} drop;
                    iifname lan1 ${ip(f)} saddr != ${onLink(1, 11)[f.name]} drop;`,
          )
          .join(" ")} }`,
      );

    it("replies by the uplink that the request came in by, which has no route back", async () => {
      await checkSources();
      await expectServed(lab.outside, onLink(1, 11));
      await expectServed(lab.outside, lab.nodeA.addresses);
    });

    it("does so where a rule sends the pod's traffic out of the other", async () => {
      await checkSources();
      for (const family of families) {
        const flag = `-${family.name.at(-1)}`;
        const rule = `from ${lab.podOnA.address(family)} to ${lab.outside.address(family)} lookup 2`;
        await lab.nodeA.sh(`ip ${flag} route add default via ${onLink(1, 1)[family.name]} table 2
                            ip ${flag} rule add ${rule}`);
        onTestFinished(async () => void (await lab.nodeA.sh(`ip ${flag} rule delete ${rule}`)));
      }
      await expectServed(lab.outside, lab.nodeA.addresses, [lab.podOnA]);
      await expectServed(lab.outside, onLink(1, 11), [lab.podOnA]);
    });
  });
});
