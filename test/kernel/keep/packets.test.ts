import { describe, expect, it, onTestFinished } from "vitest";
import { cTool } from "../../lab/c-tool.ts";
import { families, ipv4 } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import { cnis } from "../../lab/network/network.ts";
import { until } from "../../lab/wait.ts";
import { forgetMtus } from "../packets-support/mtu.ts";
import { hold } from "../sharing/support.ts";
import { kept, newPort, withKey } from "./support.ts";

describe.each(cnis)("a kept client's packets, %s", { tags: ["ci"] }, (cni) => {
  const lab = useLab({ cni, agents: withKey() });
  const podMtu = cni === "bridge" ? 1450 : 1500;

  describe.each(families)("$name", (family) => {
    const client = () => lab.outside.address(family);
    const headers = family === ipv4 ? 28 : 48;

    describe.each(["podOnB", "nodeB"] as const)("to %s", (place) => {
      it("may fill the path's MTU in the first datagram, which alone reaches the application", async () => {
        await forgetMtus(lab);
        const targetPort = newPort();
        const web = await kept(lab, lab[place], { ports: [{ port: 80, targetPort }] });
        const size = (place === "podOnB" ? podMtu : 1500) - headers;
        const answer = await lab.outside.dial(web.loadBalancerIP(family), 80, { protocol: "UDP", size });
        expect(answer).toMatchObject({ client: client() });
        const server = await lab[place].backendServer(targetPort);
        expect(await server.received()).toMatchObject([{ size, client: client() }]);
      });

      it("may come in fragments from the first, and go back in fragments", async () => {
        const web = await kept(lab, lab[place]);
        const dial = () =>
          lab.outside.dial(web.loadBalancerIP(family), 80, { protocol: "UDP", size: 20_000 });
        // IPv6 learns the overlay's MTU from its first try.
        if (family !== ipv4 && cni === "bridge") await dial();
        expect(await dial()).toMatchObject({ client: client() });
      });

      it("get the backend's refusal", async () => {
        const web = await kept(lab, lab[place], { serve: false, ports: [{ port: 80, targetPort: 9 }] });
        for (const protocol of ["UDP", "TCP"] as const)
          expect(await lab.outside.dial(web.loadBalancerIP(family), 80, { protocol })).toEqual({
            error: "ECONNREFUSED",
          });
      });

      it("carry bulk TCP over a narrow link, whose ICMP errors reach the backend", async () => {
        const web = await kept(lab, lab[place]);
        await lab.router.ip(`route add ${client()} dev wan mtu lock 1300`);
        onTestFinished(async () => {
          await lab.router.ip(`route delete ${client()}`);
          await forgetMtus(lab);
        });
        const socket = await hold(lab.outside, web.loadBalancerIP(family), 80, {});
        expect(await socket.ask({ size: 500_000, timeout: 10_000 })).toMatchObject({ client: client() });
        expect(await lab[place].run("ip", "route", "get", client())).toContain("mtu 1300");
      });

      it("may carry data in the SYN, by TCP Fast Open", async () => {
        const [program, targetPort] = [await cTool(new URL("fast-open.c", import.meta.url)), newPort()];
        const web = await kept(lab, lab[place], { serve: false, ports: [{ port: 80, targetPort }] });
        await lab[place].sysctl({ "ipv4/tcp_fastopen": 3 });
        const server = lab[place].spawn([program, "serve", lab[place].address(family), String(targetPort)]);
        await until("the server", () => server.stdout.includes("ready"));
        // The first connection fetches the cookie.
        await lab.outside.run(program, "dial", web.loadBalancerIP(family), "80");
        expect(await server.output()).toBe(
          `ready\n${client()} hello, after the SYN\n${client()} hello, in the SYN\n`,
        );
      });
    });
  });
});
