/**
 * The server closes first, and so is in TIME_WAIT when a SYN with another sequence number has the same tuple.
 * @module-tag long
 */
import { beforeAll, describe, expect, it } from "vitest";
import { cycle, onOutsideLink } from "../lab/addresses.ts";
import { families, ipv4 } from "../lab/family.ts";
import { useLab } from "../lab/fixtures.ts";
import { LIMIT_MS, load, loadService } from "../lab/load/load.ts";
import { cnis } from "../lab/network/network.ts";
import { places } from "../lab/table.ts";
import { addRules } from "./sharing/support.ts";

const CONNECTS = 30;
const nextBlock = cycle(20, 99);

describe.each(cnis)("%s", (cni) => {
  const lab = useLab({ cni });
  const second = onOutsideLink(3);
  beforeAll(() =>
    lab.outside.ip(
      `address add ${second.IPv4}/24 dev eth0`,
      `address add ${second.IPv6}/64 dev eth0 nodad preferred_lft 0`,
    ),
  );

  describe.each(families)("$name", (family) => {
    const visit = async (
      host: typeof lab.outside,
      target: readonly [string, number],
      firstPort: number,
      from = host.address(family),
    ) =>
      expect(await load(host, "visit", ...target, CONNECTS, firstPort, LIMIT_MS, from)).toEqual({
        succeeded: CONNECTS,
      });

    describe.each(places.slice(0, 2))("the backend is $name", ({ backend }) => {
      const greeter = () => loadService(lab, "greeter", backend(lab), family, { type: "LoadBalancer" });

      describe.each(["still there", "gone"])("the closed flow is %s", (state) => {
        async function afterClosing(port: number) {
          if (state === "gone") await lab.nodeA.run("conntrack", "-D", "-p", "tcp", "--dport", `${port}`);
        }

        it.each(["outside", "client"] as const)(
          "stalls no connect of %s through another frontend",
          async (from) => {
            const [{ web, nodePort }, firstPort] = [await greeter(), 100 * nextBlock()];
            await visit(lab[from], nodePort, firstPort);
            await afterClosing(web.nodePort);
            await visit(lab[from], [web.loadBalancerIP(family), web.port], firstPort);
          },
        );

        it("stalls no connect of a second client behind the same NAT", async () => {
          const [{ web, nodePort }, firstPort] = [await greeter(), 100 * nextBlock()];
          await visit(lab.outside, nodePort, firstPort);
          await afterClosing(web.nodePort);
          const [ip, shared, own] = [
            family === ipv4 ? "ip" : "ip6",
            lab.outside.address(family),
            second[family.name],
          ];
          await addRules(
            lab.outside,
            "inet nat",
            `chain out { type filter hook postrouting priority 0; tcp dport ${web.nodePort} ${ip} saddr set ${shared}; }
             chain in { type filter hook prerouting priority 0; tcp sport ${web.nodePort} ${ip} daddr set ${own}; }`,
          );
          await visit(lab.outside, nodePort, firstPort, own);
        });
      });

      it("stalls no connect of a pod that has dialled the backend itself", async () => {
        const [{ web, targetPort }, firstPort] = [await greeter(), 100 * nextBlock()];
        await visit(lab.client, [backend(lab).address(family), targetPort], firstPort);
        await visit(lab.client, [web.clusterIP(family), web.port], firstPort);
      });
    });
  });
});
