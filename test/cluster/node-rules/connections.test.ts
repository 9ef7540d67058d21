/** What becomes of an open connection when something happens to it. None may hang. */
import { setTimeout as sleep } from "node:timers/promises";
import { beforeAll, expect, it, onTestFinished } from "vitest";
import { packet, TCP } from "../../kernel/packets-support/build.ts";
import { useSender } from "../../kernel/packets-support/send.ts";
import { pathsNamed, useBothProxies } from "../../lab/both-proxies.ts";
import { families } from "../../lab/family.ts";
import type { Host } from "../../lab/host.ts";
import {
  connect,
  type Dial,
  dialsOf,
  faultsOf,
  isServed,
  type Published,
  publish,
  python,
  throughNodeA,
  unserved,
} from "./support.ts";

const onBoth = useBothProxies("long", { alsoWithKeep: true });
const ci = { tags: ["ci"] };
const everyPath = throughNodeA("outside", "pod", "node");
const isTcp = ({ protocol }: Dial) => protocol === "TCP";
const RST = 0x04;

onBoth("a connection", {}, (cluster) => {
  const sender = useSender({
    get folder() {
      return cluster.lab.folder;
    },
  });
  let published: Published[];
  beforeAll(async () => {
    published = await publish(cluster);
  });

  it("outlasts a reset outside its window, and 70 s of silence", {
    tags: ["long"],
    timeout: 150_000,
  }, async () => {
    const open = await connect(dialsOf(cluster, published, everyPath).filter(isTcp));
    for (const { from, socket, address, port } of open) {
      // Its sequence number is 1, and a window covers about one in 65,000 of them.
      const { address: src, port: sport } = socket.local;
      const reset = packet({ protocol: TCP, src, sport, dst: address, dport: port, flags: RST });
      await sender.droppable(from, address, reset);
    }
    await sleep(70_000);
    expect(await unserved(open)).toEqual([]);
  });

  it("is reset at once when its load balancer IP moves to the other node", ci, async () => {
    const { lab } = cluster;
    const dials = dialsOf(cluster, published, pathsNamed(/^load balancer IP from outside/));
    const open = await connect(dials);
    const routeTo = (node: typeof lab.nodeA) =>
      Promise.all(dials.map(({ address }) => lab.route(address, node)));
    onTestFinished(async () => void (await routeTo(lab.nodeA)));
    await routeTo(lab.nodeB);
    expect(await faultsOf(open.filter(isTcp), ({ error }) => error === "ECONNRESET")).toEqual([]);
    expect(await unserved([...open.filter((each) => !isTcp(each)), ...dials])).toEqual([]);
  });

  it.each(["pod", "node"] as const)(
    "shows an MPTCP client of a %s the dialled address",
    ci,
    async (origin) => {
      const { lab } = cluster;
      const targets = published.flatMap(({ backend, plain }) =>
        throughNodeA(origin).flatMap((path) =>
          families.map((family) => ({ backend, target: path.to(lab, plain, family) })),
        ),
      );
      const client: Host = origin === "pod" ? lab.client : lab.nodeA;
      const output = await client.run(...python("mptcp.py", ...targets.flatMap(({ target }) => target)));
      expect(output.trim().split("\n")).toEqual(
        targets.map(({ backend, target }) => `${backend.name} at ${target.join(" ")}`),
      );
    },
  );
});

onBoth("a flow timeout of a second", { flags: ["--conntrack-tcp-timeout-established=1s"] }, (cluster) => {
  // A forgotten flow is masqueraded anew, and hangs if it draws the port of another that its backend still has open. That
  // fails about one run in 100 on kube-proxy, and one in 500 on Fairlead.
  it("lets a connection that idled for longer go on, or resets it", ci, async () => {
    const published = await publish(cluster);
    const settings = {
      "netfilter/nf_conntrack_tcp_timeout_established": 1,
      // The one that applies while the last data has not been acknowledged.
      "netfilter/nf_conntrack_tcp_timeout_unacknowledged": 1,
    };
    await Promise.all(cluster.lab.nodes.map((node) => node.sysctl(settings)));
    const open = await connect(dialsOf(cluster, published, everyPath).filter(isTcp));
    await sleep(2500);
    const hung = await faultsOf(
      open,
      (result, dial) => isServed(result, dial) || result.error === "ECONNRESET",
    );
    expect(hung).toEqual([]);
  });
});
