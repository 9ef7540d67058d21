/** @module-tag ci */
import { copyFileSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { beforeAll, describe, expect, it, onTestFinished } from "vitest";
import { Pins } from "../../../src/datapath/state/pins.ts";
import type { Finding } from "../../../src/model/finding.ts";
import { podRange } from "../../lab/addresses.ts";
import { fairlead } from "../../lab/agent.ts";
import { cli } from "../../lab/cli.ts";
import { ipv4 } from "../../lab/family.ts";
import { useApiServer, useLab } from "../../lab/fixtures.ts";
import { KubeProxy } from "../../lab/kube-proxy.ts";
import { Lab } from "../../lab/lab.ts";
import type { Node } from "../../lab/network/node.ts";
import { onOldKernel } from "../../lab/old-kernel.ts";
import { until } from "../../lab/wait.ts";
import { addRules, tcObject } from "../sharing/support.ts";

/** The chart's capabilities, a PID namespace of its own, and no nft or iptables. */
const IN_POD = [
  ..."unshare --mount --pid --fork --mount-proc".split(" "),
  ..."setpriv --bounding-set=-all,+bpf,+net_admin,+perfmon env PATH=/nowhere".split(" "),
];
const after = (script: string) => ["unshare", "--mount", "sh", "-ec", `${script}; exec "$@"`, "-"];

function cniFolder(lab: Lab, ...types: string[]): string {
  const folder = mkdtempSync(join(lab.folder, "cni-"));
  writeFileSync(
    join(folder, "10-lab.conflist"),
    JSON.stringify({ plugins: types.map((type) => ({ type })) }),
  );
  // The runtime never reads this one.
  writeFileSync(join(folder, "99-old.conflist"), JSON.stringify({ plugins: [{ type: "portmap" }] }));
  return folder;
}

async function doctor(lab: Lab, node: Node, wrapper: string[] = [], flags = ["--bpf-root", node.bpffs]) {
  const command = [
    ...wrapper,
    ...fairlead,
    "doctor",
    "-o",
    "json",
    "--cni-conf-dir",
    cniFolder(lab, "bridge"),
  ];
  const { code, stdout, stderr } = await node.spawn([...command, ...flags]).ended;
  expect(stderr).toBe("");
  const checks: (Finding & { check: string })[] = JSON.parse(stdout).checks;
  expect(checks.filter(({ result, remedy }) => result !== "ok" && !remedy)).toEqual([]);
  return {
    code,
    findings: checks
      .filter(({ result }) => /warning|fatal/.test(result))
      .map(({ result, check, detail, remedy }) => `${result} ${check}: ${detail} ${remedy}`),
    notChecked: checks.filter(({ result }) => result === "not checked").map(({ check }) => check),
  };
}

const found = (code: number, ...patterns: RegExp[]) => ({
  code,
  findings: patterns.map((pattern) => expect.stringMatching(pattern)),
});

async function change(node: Node, script: string, undo: string): Promise<void> {
  await node.sh(script);
  onTestFinished(async () => void (await node.sh(undo)));
}

describe("before an install", () => {
  const store = useApiServer();
  const lab = useLab({ store, agents: false, cni: "routed" });
  const examine = (wrapper?: string[], flags?: string[]) => doctor(lab, lab.nodeA, wrapper, flags);

  it("finds nothing on a healthy node, and leaves nothing", async () => {
    expect(await examine()).toEqual({
      code: 0,
      findings: [],
      notChecked: [],
    });
    expect(await lab.nodeA.run("find", lab.nodeA.bpffs, "-name", "f*", "-mindepth", "1")).toBe("");
  });

  it("runs with no privileges, bpffs or cgroup2", async () => {
    const report = await examine(
      [...after("umount -a -l -t bpf,cgroup2"), "setpriv", "--bounding-set=-all"],
      [],
    );
    expect(report).toMatchObject(
      found(2, /^fatal privileges: .*CAP_BPF/, /^warning agent: No bpffs/, /^fatal cgroup: No cgroup2/),
    );
    expect(report.notChecked).toEqual(["kernel", "kube-proxy-rules", "cri-o", "firewall"]);
  });

  it("finds a kernel that refuses the programs, and one whose mounts forget the Service", async () => {
    expect(await examine("setarch --uname-2.6 unshare --user --map-root-user".split(" "))).toMatchObject(
      found(2, /^fatal kernel: .*refuses.*user namespace/, /^warning kernel-mounts: .*NFS/),
    );
  });

  it("finds a qdisc, a filter or the bandwidth plugin in the way, only on a kernel with no TCX", async () => {
    const [one, other] = [lab.podOnA.veth, lab.client.veth];
    await change(
      lab.nodeA,
      `tc qdisc add dev ${one} ingress; tc qdisc add dev ${other} clsact; tc filter add dev ${other} ingress prio 1 u32 match u32 0 0`,
      `tc qdisc del dev ${one} ingress; tc qdisc del dev ${other} clsact`,
    );
    const flags = ["--bpf-root", lab.nodeA.bpffs, "--cni-conf-dir", cniFolder(lab, "ptp", "bandwidth")];
    expect((await examine(await onOldKernel("NO_TCX=1"), flags)).findings.sort()).toEqual(
      found(
        0,
        /^warning bandwidth: .*egress limit/,
        /^warning devices: veth2 has an ingress qdisc/,
        /^warning devices: veth3 has another kind of ingress filter/,
      ).findings,
    );
    expect(await examine([], flags)).toMatchObject(found(0));
  });

  it.each(["nftables", "iptables"] as const)(
    "finds kube-proxy in %s mode, and then its rules",
    async (mode) => {
      const proxy = await KubeProxy.start(lab.nodeB, store, { mode });
      const [node, pod] = await Promise.all([doctor(lab, lab.nodeB), doctor(lab, lab.nodeB, IN_POD)]);
      await proxy.stop();
      const rules = new RegExp(`^warning kube-proxy-rules: .*${mode} table.*--cleanup`);
      expect(node).toMatchObject(found(0, /^warning kube-proxy: .*is process \d+/, rules));
      expect(pod).toMatchObject(
        found(0, new RegExp(`^warning kube-proxy: .*running: port 10249 answers in ${mode}`), rules),
      );
      expect(await doctor(lab, lab.nodeB)).toMatchObject(found(0, rules));
      await KubeProxy.cleanup(lab.nodeB);
    },
  );

  it("compares the agent's settings with kube-proxy's, from its process or its port", {
    tags: ["ci"],
  }, async () => {
    const flags = ["--nodeport-addresses=10.1.0.0/16", "--masquerade-all"];
    const proxy = await KubeProxy.start(lab.nodeB, store, { mode: "iptables", flags });
    onTestFinished(async () => void (await proxy.stop().then(() => KubeProxy.cleanup(lab.nodeB))));
    const differences = async (wrapper: string[], ...args: string[]) => {
      const given = ["/usr/bin/env", `FAIRLEAD_AGENT_ARGS=${JSON.stringify(args)}`];
      const { findings } = await doctor(lab, lab.nodeB, [...given, ...wrapper]);
      return findings
        .flatMap(
          (finding) =>
            /^(\w+) kube-proxy-settings: kube-proxy has (\w+)/.exec(finding)?.slice(1).join(" ") ?? [],
        )
        .sort();
    };
    const pods = `--cluster-cidr=${podRange.IPv4},${podRange.IPv6}`;
    for (const wrapper of [[], IN_POD]) {
      expect(await differences(wrapper)).toEqual([
        "fatal clusterCIDR",
        "fatal masqueradeAll",
        "fatal nodePortAddresses",
      ]);
      expect(await differences(wrapper, ...flags, pods)).toEqual([]);
    }
    expect(await differences([], "--nodeport-addresses=all", "--masquerade-all", pods)).toEqual([
      "warning nodePortAddresses",
    ]);
  });
});

describe("after an install", () => {
  const lab = useLab();
  const examine = (wrapper?: string[], flags?: string[]) => doctor(lab, lab.nodeA, wrapper, flags);
  beforeAll(async () => {
    await lab.service({ type: "NodePort", backends: [lab.podOnA, lab.podOnB] });
  });

  it("finds nothing on a healthy node, and says what it cannot see from a pod", async () => {
    const mounts = after(`mount --bind ${lab.nodeA.cgroup} $LAB_CGROUP`);
    const [node, pod] = await Promise.all([examine(), examine([...mounts, ...IN_POD])]);
    expect(node).toEqual({ code: 0, findings: [], notChecked: [] });
    expect(pod.notChecked).toEqual(["flags", "kube-proxy"]);
    expect(pod).toMatchObject(found(0));
  });

  it("prints a table, and keeps its status in a closed pipe", async () => {
    await change(
      lab.nodeA,
      "sysctl net.ipv4.ip_forward=0 net.ipv6.conf.all.forwarding=0",
      "sysctl net.ipv4.ip_forward=1 net.ipv6.conf.all.forwarding=1",
    );
    const closed = cli(lab.nodeA, "doctor");
    closed.child.stdout?.destroy();
    const { code, stdout } = await cli(lab.nodeA, "doctor", "--cni-conf-dir", "/no\u001bwhere").ended;
    expect(code).toBe(2);
    expect(stdout).toMatch(/^forwarding +fatal +IPv4 forwarding is off.*\n +> .*ip_forward=1$/m);
    expect(stdout).toMatch(/^forwarding +fatal +IPv6/m);
    expect(stdout).toMatch(/^portmap +not checked +\/no\\u001bwhere cannot be read/m);
    expect(await closed.ended).toMatchObject({ code: 2, stderr: "" });
  });

  it("finds portmap, a listener on a NodePort and a conntrack that is nearly full, and minds no mesh", async () => {
    const web = await lab.service({ name: "istiod", type: "NodePort", backends: [lab.podOnA] });
    await lab.client.dial(web.clusterIP(ipv4), web.port);
    const server = await lab.nodeA.serve(web.nodePort, { protocol: "TCP" });
    const program = join(lab.folder, "linkerd2-proxy");
    copyFileSync("/bin/sh", program);
    const sidecar = lab.podOnA.spawn([program, "-c", "echo up; read _"]);
    onTestFinished(async () => void (await Promise.all([sidecar.stop(), server.close(), web.delete()])));
    await until("the sidecar", () => sidecar.stdout);
    // The limit belongs to the whole machine, so doctor is shown other figures.
    const conntrack = Object.entries({ count: 95, max: 100 }).map(([name, value]) => {
      writeFileSync(join(lab.folder, name), `${value}\n`);
      return `mount --bind ${join(lab.folder, name)} /proc/sys/net/netfilter/nf_conntrack_${name}`;
    });
    const flags = [
      "--bpf-root",
      lab.nodeA.bpffs,
      "--cni-conf-dir",
      cniFolder(lab, "bridge", "portmap", "istio-cni"),
    ];
    expect(await examine(after(conntrack.join(";")), flags)).toMatchObject(
      found(
        0,
        /^warning portmap: .*10-lab.conflist/,
        new RegExp(`^warning node-ports: .*:${web.nodePort}/tcp, a NodePort of default/istiod`),
        /^warning conntrack: .*95 of 100/,
      ),
    );
  });

  it("finds CRI-O's rules, and pods with second networks", async () => {
    await addRules(lab.nodeA, "ip crio-hostports", "chain hostports {}");
    const flags = ["--bpf-root", lab.nodeA.bpffs, "--cni-conf-dir", cniFolder(lab, "multus-shim")];
    const always = [/^warning portmap: .*99-old/, /^warning cri-o: .*disable_hostport_mapping/];
    expect(await examine([], flags)).toMatchObject(
      found(0, ...always, /^warning pod-networks: .*multus-shim.*fairlead\/socket-lb=host/),
    );

    const web = await lab.service({ annotations: { "fairlead/socket-lb": "host" } });
    onTestFinished(() => web.delete());
    expect(await examine([], flags)).toMatchObject(found(0, ...always));
  });

  it("finds a bridge on which a pod's UDP to itself is lost", { tags: ["ci"] }, async () => {
    const web = await lab.service({ backends: [lab.podOnA] });
    const toItself = async () =>
      (await lab.podOnA.dial(web.clusterIP(ipv4), web.port, { protocol: "UDP", timeout: 300 })).error;
    const set = (filter: number, hairpin: string) =>
      `sysctl net.bridge.bridge-nf-call-iptables=${filter} net.bridge.bridge-nf-call-ip6tables=${filter}
      ip link set ${lab.podOnA.veth} type bridge_slave hairpin ${hairpin}`;
    await change(lab.nodeA, set(1, "off"), set(1, "on"));
    expect(await toItself()).toBe("timeout");
    expect(await examine()).toMatchObject(found(0, /^warning hairpin: .*cni0.*veth2\..*hairpinMode/));
    for (const remedy of [set(1, "on"), set(0, "off")]) {
      await lab.nodeA.sh(remedy);
      expect(await toItself()).toBeUndefined();
      expect(await examine()).toMatchObject(found(0));
    }
  });

  it("finds a DROP policy in legacy iptables until it has our rules", { tags: ["ci"] }, async () => {
    const script = `${fileURLToPath(new URL("../../../dist/iptables-legacy.sh", import.meta.url))} --once`;
    await change(
      lab.nodeA,
      "iptables-legacy -P FORWARD DROP; iptables-legacy -A FORWARD -i cni0 -j ACCEPT",
      "iptables-legacy -P FORWARD ACCEPT; iptables-legacy -F",
    );
    expect(await examine()).toMatchObject(
      found(0, /^warning accept-rules: Chain FORWARD of iptables-legacy .*fairlead-iptables-legacy$/),
    );
    await lab.nodeA.sh(`${script} ${lab.nodeA.bpffs}`);
    expect(await examine()).toEqual({ code: 0, findings: [], notChecked: [] });
  });

  it("finds each chain that drops pod traffic, and no other", async () => {
    const web = await lab.service({ backends: [lab.podOnA] });
    const chain = (name: string, hook: string, body: string) =>
      `chain ${name} { type filter hook ${hook} priority 5; ${body}; }`;
    await addRules(
      lab.nodeA,
      "inet wall",
      [
        "chain pods { ip saddr 10.244.0.0/16 accept; }",
        chain("open", "forward", 'policy drop; oifname vmap { "cni0" : accept }'),
        chain("closed", "forward", "ct state established,related accept; ct status dnat accept; reject"),
        chain("inner", "forward", "policy drop; meta nfproto ipv6 accept; jump pods"),
        chain("services", "forward", "policy drop; iifname cni0 accept; ct status dnat accept"),
        chain("early", "prerouting", `tcp dport ${web.port} drop`),
        chain("marked", "forward", "meta mark 7 drop"),
        chain("overlay", "input", "udp dport { 53, 8472 } drop"),
      ].join("\n"),
    );
    await change(
      lab.nodeA,
      "iptables -P FORWARD DROP; iptables -A FORWARD -i docker0 ! -o docker0 -j ACCEPT; ip6tables -P FORWARD DROP; ip6tables -A FORWARD -o cni+ -m comment --comment 'a -j DROP' -j ACCEPT",
      "nft delete table ip filter; nft delete table ip6 filter",
    );
    await until("our rules", async () => (await lab.nodeA.run("ip6tables-save")).includes("FAIRLEAD"));
    expect((await lab.client.dial(web.clusterIP(ipv4), web.port, { timeout: 100 })).error).toBeDefined();
    expect(await examine()).toEqual({
      ...found(
        2,
        /^fatal firewall: Chain closed of nftables table inet wall drops IPv4 traffic between pods.*IPv6/,
        /^warning firewall: Chain inner .* drops IPv4 Service traffic from outside.*ct status dnat accept$/,
        /^fatal firewall: Chain overlay .*UDP port 8472/,
        /^fatal firewall: Chain FORWARD of iptables table filter drops IPv4/,
      ),
      notChecked: [],
    });
  });

  it("finds a table that is missing, or is not the agent's", { tags: ["ci"] }, async () => {
    const node = lab.nodeB;
    await lab.agent(node).stop();
    const stopped = /^warning agent: .*not running/;
    const saved = await node.run("nft", "list", "table", "inet", "fairlead");
    await node.nft("delete table inet fairlead");
    expect(await doctor(lab, node)).toMatchObject(found(2, stopped, /^fatal packet-path: .*is missing/));
    await node.nft(saved);
    expect(await doctor(lab, node)).toMatchObject(found(2, stopped, /^fatal packet-path: .*restored/));
    await lab.startAgent(node);
    expect(await doctor(lab, node)).toMatchObject(found(0));
  });

  it("finds a narrow cgroup, a stopped agent, a bare device and a filter ahead of ours", async () => {
    const node = lab.nodeB;
    const pins = new Pins(node.bpffs);
    await lab.agent(node).stop();
    await cli(node, "cleanup").output();
    const narrow = join(node.cgroup, "kubepods");
    mkdirSync(narrow);
    await lab.startAgent(node, { flags: ["--cgroup-root", narrow] });
    await lab.agent(node).stop();

    // This puts our program where a kernel without TCX has it.
    const { veth } = lab.podOnB;
    const index = Number.parseInt(await node.run("ip", "-o", "link", "show", veth), 10);
    rmSync(pins.path("links", `ingress-${index}`));
    const uplink = Number.parseInt(await node.run("ip", "-o", "link", "show", "eth0"), 10);
    rmSync(pins.path("links", `ingress-${uplink}`));
    const ours = pins.list("programs").find((name) => name.startsWith("fl_ingress")) ?? "";
    const add = `tc filter add dev ${veth} ingress prio 1 bpf da`;
    await node.sh(`tc qdisc add dev ${veth} clsact; ${add} pinned ${pins.path("programs", ours)}`);
    await node.sh(
      `${add} obj ${await tcObject(lab, new URL("../sharing/drop-transport.bpf.c", import.meta.url))} sec tc`,
    );
    const flags = ["--bpf-root", node.bpffs, "--cni-conf-dir", cniFolder(lab, "istio-cni")];
    expect(await doctor(lab, node, [], flags)).toMatchObject(
      found(
        0,
        /^warning agent: .*not running/,
        /^warning cgroup: .*kubepods does not cover this node.*--cgroup-root/,
        /^warning devices: .*not attached to eth0 \(ingress\)/,
        /^warning program-order: .*ingress of veth\d+.*after drop.transport/,
      ),
    );
  });
});

it("finds a TCX program that was attached ahead of ours", async () => {
  const other = await Lab.start();
  const { nodeA } = other;
  const attach = `
    const native = (await import("node:module")).createRequire(${JSON.stringify(import.meta.url)})("../../../build/Release/fairlead.node");
    const program = native.openProgram("${other.nodeB.bpffs}/fairlead/programs/fl_ingress");
    native.linkTcx(program, native.links().find(({ name }) => name === "eth0").index, "ingress").pin("${nodeA.bpffs}/theirs");`;
  await nodeA.run(process.execPath, "--input-type=module", "-e", attach);
  const { stdout } = await cli(nodeA, "doctor", "--cgroup-root", nodeA.cgroup).ended;
  await other.close();
  expect(stdout).toMatch(/On the ingress of eth0, Fairlead runs after BPF program \d+/);
});
