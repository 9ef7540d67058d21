/** @module-tag ci */
/** A node whose iptables drops by default, and whose CNI accepts nothing from outside. */
import { fileURLToPath } from "node:url";
import { afterAll, beforeAll, beforeEach, describe, expect, it } from "vitest";
import { cli } from "../lab/cli.ts";
import { addressPort, type Family, families, ipv4 } from "../lab/family.ts";
import { useLab } from "../lab/fixtures.ts";
import { type Service, TARGET_PORT } from "../lab/objects/service.ts";
import type { Process } from "../lab/process.ts";
import { slowdown } from "../lab/wait.ts";
import { answers, onNode, SILENT } from "./semantics/support.ts";

const SCRIPT = fileURLToPath(new URL("../../dist/iptables-legacy.sh", import.meta.url));
const JUMP = "-A FORWARD -j FAIRLEAD-FORWARD";
const FORWARD_RULES = [
  "-A FAIRLEAD-FORWARD -m mark --mark 0x4000/0x4000 -j ACCEPT",
  "-A FAIRLEAD-FORWARD -m conntrack --ctstate DNAT -m connmark --mark 0x4000/0x4000 -j ACCEPT",
  "-A FAIRLEAD-FORWARD -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT",
];

describe.each(["nft", "legacy"])("iptables-%s", (backend) => {
  const lab = useLab({ cni: "routed" });
  let [local, remote]: Service[] = [];
  let script: Process | undefined;

  const program = (family: Family) => `${family === ipv4 ? "iptables" : "ip6tables"}-${backend}`;
  /** Runs each command with both families' programs. */
  const iptables = (...commands: string[]) =>
    lab.nodeA.sh(families.flatMap((family) => commands.map((one) => `${program(family)} ${one}`)).join("\n"));
  const saved = (family: Family) => lab.nodeA.run(`${program(family)}-save`, "-t", "filter");

  async function expectLines(pattern: RegExp, lines: string[]): Promise<void> {
    for (const family of families) {
      const read = async () => (await saved(family)).split("\n").filter((line) => pattern.test(line));
      await expect.poll(read, { timeout: (backend === "nft" ? 1000 : 2500) * slowdown }).toEqual(lines);
    }
  }
  const expectOpen = () => expectLines(/^-A .*FAIRLEAD-FORWARD/, [JUMP, ...FORWARD_RULES]);
  const fromOutside = (port = 0, options = {}) => answers(lab.outside, onNode(lab.nodeA, port), options);

  beforeAll(async () => {
    local = await lab.service({ type: "NodePort", backends: [lab.podOnA] });
    remote = await lab.service({ type: "NodePort", backends: [lab.podOnB] });
    if (backend === "legacy") script = lab.nodeA.spawn([SCRIPT, lab.nodeA.bpffs]);
  });
  afterAll(async () => void (await script?.stop()));
  beforeEach(async () => void (await iptables("-P INPUT ACCEPT", "-P FORWARD DROP", "-F")));

  it("gets rules after a flush, which serve outside clients of local and remote backends", async () => {
    await expectOpen();
    expect(await fromOutside(local?.nodePort)).toBe("pod-a");
    expect(await fromOutside(remote?.nodePort)).toBe("pod-b");
    expect(await lab.nodeA.run("conntrack", "-L")).not.toContain("mark=16384");
  });

  it("opens no pod's own address, no hostPort and no DNAT of the node's owner", async () => {
    const { port: hostPort } = await lab.hostPort({ pod: lab.podOnA });
    for (const family of families) {
      const to = addressPort(lab.podOnA.address(family), TARGET_PORT);
      for (const protocol of ["tcp", "udp"])
        await lab.nodeA.sh(
          `${program(family)} -t nat -A PREROUTING -p ${protocol} --dport 999 -j DNAT --to ${to}`,
        );
      await lab.route(lab.podOnA.address(family), lab.nodeA);
    }
    const outcomes = async (options = {}) => [
      await fromOutside(999, options),
      await fromOutside(hostPort, options),
      await answers(lab.outside, (family) => [lab.podOnA.address(family), TARGET_PORT], options),
    ];
    await expectOpen();
    expect(await outcomes(SILENT)).toEqual(["dropped", "dropped", "dropped"]);
    await iptables("-P FORWARD ACCEPT");
    expect(await outcomes()).toEqual(["pod-a", "pod-a", "pod-a"]);
  });

  it("lets a drop that is added later come first, and leaves a later ACCEPT last", async () => {
    await expectOpen();
    const [drop, accept] = ["-A FORWARD -i eth0 -j DROP", "-A FORWARD -i other -j ACCEPT"];
    await iptables(drop);
    await expectLines(/^-A FORWARD/, [drop, JUMP]);
    expect(await fromOutside(local?.nodePort, SILENT)).toBe("dropped");
    await iptables(accept, "-D FORWARD 1");
    await expectLines(/^-A FORWARD/, [JUMP, accept]);
    expect(await fromOutside(local?.nodePort)).toBe("pod-a");
  });

  it("goes ahead of a last rule that rejects everything, and leaves with that", async () => {
    await iptables("-P FORWARD ACCEPT");
    await expectLines(/FAIRLEAD/, []);
    await iptables("-A FORWARD -i other -j DROP", "-A FORWARD -m comment --comment 'the rest' -j REJECT");
    await expectLines(/^-A FORWARD/, [expect.stringMatching(/DROP/), JUMP, expect.stringMatching(/REJECT/)]);
    expect(await fromOutside(local?.nodePort)).toBe("pod-a");
    await iptables("-D FORWARD 3");
    await expectLines(/FAIRLEAD/, []);
  });

  it("mends rules that were saved and restored, and then writes no more", async () => {
    await expectOpen();
    for (const family of families) {
      const stale = (await saved(family)).replaceAll("0x4000", "0x1");
      await lab.nodeA.spawn([`${program(family)}-restore`, "--wait"]).output(stale);
    }
    await expectOpen();
    // A rule that is written anew loses its count.
    await fromOutside(remote?.nodePort);
    await iptables("-A OUTPUT -j ACCEPT");
    await new Promise((resolve) => setTimeout(resolve, 1500));
    expect(await lab.nodeA.run(`${program(ipv4)}-save`, "-c")).toMatch(/^\[[1-9].* -m mark /m);
  });

  it("answers at a healthCheckNodePort under an INPUT policy of DROP, for as long as it is one", async () => {
    const web = await lab.service({
      type: "LoadBalancer",
      externalTrafficPolicy: "Local",
      backends: [lab.podOnA],
    });
    const port = web.healthCheckNodePort;
    await lab.nodeA.run(program(families[1] as Family), ..."-A INPUT -p ipv6-icmp -j ACCEPT".split(" "));
    await iptables("-A INPUT -i lo -j ACCEPT", "-P INPUT DROP");
    await expectLines(/^-A FAIRLEAD-INPUT/, [`-A FAIRLEAD-INPUT -p tcp -m tcp --dport ${port} -j ACCEPT`]);
    for (const family of families) {
      const url = `http://${addressPort(lab.nodeA.address(family), port)}/healthz`;
      expect(await lab.outside.fetch(url)).toMatchObject({ status: 200 });
    }
    expect(await lab.outside.dial(lab.nodeA.address(ipv4), 10256, SILENT)).toEqual({ error: "timeout" });
    await web.delete();
    await expectLines(/FAIRLEAD-INPUT/, []);
  });

  it("keeps its rules when the agent stops, and only the owner's after cleanup", async () => {
    await iptables("-A FORWARD -i other -j DROP");
    await expectOpen();
    await Promise.all([lab.agent(lab.nodeA).stop(), script?.stop()]);
    await expectOpen();
    expect(await cli(lab.nodeA, "cleanup").ended).toMatchObject({ code: 0, stderr: "" });
    await expectLines(/^-A|FAIRLEAD|DROP/, [
      expect.stringMatching(/^:FORWARD DROP/),
      "-A FORWARD -i other -j DROP",
    ]);
  });
});
