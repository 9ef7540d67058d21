/** firewalld forwards an outside client only if conntrack says that its destination was translated. */
import { beforeAll, expect, it } from "vitest";
import { transports } from "../../kernel/sharing/support.ts";
import { podRange, podRangeOf } from "../../lab/addresses.ts";
import { useBothProxies } from "../../lab/both-proxies.ts";
import { families } from "../../lab/family.ts";
import { startFirewalld } from "../../lab/firewalld.ts";
import { TARGET_PORT } from "../../lab/objects/service.ts";
import {
  answered,
  connect,
  type Dial,
  dialsOf,
  type Published,
  publish,
  throughNodeA,
  unserved,
} from "./support.ts";

const onBoth = useBothProxies("long", { alsoWithKeep: true });
const ci = { tags: ["ci"] };

onBoth("firewalld", { cni: "routed" }, (cluster) => {
  let published: Published[];
  let shell: (script: string) => Promise<string>;

  const toPodItself = (): Dial[] =>
    transports.map(({ name, family, protocol }) => ({
      name: `pod-a's own address from outside, ${name}`,
      from: cluster.lab.outside,
      family,
      protocol,
      address: cluster.lab.podOnA.address(family),
      port: TARGET_PORT,
      bound: false,
      backend: cluster.lab.podOnA,
    }));
  const everyDial = () => dialsOf(cluster, published, throughNodeA("outside", "pod", "node"));

  beforeAll(async () => {
    const { router, nodeA } = cluster.lab;
    published = await publish(cluster);
    await router.ip(
      ...families.map(({ name }) => `route add ${podRangeOf(1)[name]} via ${nodeA.addresses[name]}`),
    );
    expect(await unserved(toPodItself())).toEqual([]);
    shell = await startFirewalld(cluster.lab, nodeA);
    // As k3s and Calico tell their users to.
    const trusted = Object.values(podRange).map((cidr) => `--add-source=${cidr}`);
    await shell(`firewall-cmd --zone=trusted ${trusted.join(" ")}; firewall-cmd --runtime-to-permanent`);
  });

  it("serves every client, and keeps the pods' own addresses closed", ci, async () => {
    expect(await unserved(everyDial())).toEqual([]);
    expect(await answered(toPodItself())).toEqual([]);
  });

  it("loses no open connection to a reload", ci, async () => {
    const open = await connect(everyDial());
    await shell("firewall-cmd --reload");
    expect(await unserved([...open, ...everyDial()])).toEqual([]);
  });
});
