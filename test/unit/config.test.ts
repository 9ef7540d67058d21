import { execFileSync, spawnSync } from "node:child_process";
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { Command } from "commander";
import { afterAll, describe, expect, it } from "vitest";
import { parse } from "yaml";
import { type Config, configFrom } from "../../src/config/config.ts";
import { conntrackSysctls } from "../../src/config/conntrack.ts";
import { addFlags, flagsOf, fromPflag } from "../../src/config/flags.ts";
import { InvalidConfig } from "../../src/config/invalid.ts";
import { ALL_OPTIONS } from "../../src/config/options.ts";
import { applySysctls } from "../../src/host/sysctls.ts";
import { fairlead } from "../lab/agent.ts";
import { section } from "../lab/manual.ts";

const HEADER = "apiVersion: kubeproxy.config.k8s.io/v1alpha1\nkind: KubeProxyConfiguration\n";
const CONNTRACK = "/proc/sys/net/netfilter/nf_conntrack_";
const HASH_SIZE = "/sys/module/nf_conntrack/parameters/hashsize";
const folder = mkdtempSync(join(tmpdir(), "config-"));
afterAll(() => rmSync(folder, { recursive: true }));

let files = 0;
function file(content: string | Buffer = "") {
  const path = join(folder, `${files++}.yaml`);
  writeFileSync(path, content);
  return path;
}
const withFile = (fields: string) => `--config=${file(HEADER + fields)}`;

function read(line = ""): Config {
  const program = addFlags(new Command()).exitOverride();
  return configFrom(flagsOf(program.parse(fromPflag(line.split(" ").filter(Boolean)), { from: "user" })));
}

function problems(line: string): readonly string[] {
  try {
    read(line);
    return [];
  } catch (error) {
    if (error instanceof InvalidConfig) return error.problems.map((p) => p.replace(/\S*\.yaml/, "FILE"));
    throw error;
  }
}

/** In a network namespace of its own, whatever the arguments make it do. */
const real = (...command: string[]) =>
  execFileSync("unshare", ["--net", ...command], { encoding: "utf8", stdio: "pipe" });

/** The file in which kube-proxy says what it made of a command line. */
function writtenByKubeProxy(line = "") {
  const path = file();
  real("kube-proxy", ...line.split(" ").filter(Boolean), `--write-config-to=${path}`);
  return path;
}

const cli = (...args: string[]) =>
  spawnSync(process.execPath, [...fairlead.slice(1), ...args], { encoding: "utf8" });

/** kube-proxy writes its defaults into its file, where they count as set. */
const allSysctls = ({ defaultSysctls, sysctls, ...rest }: Config) => ({
  ...rest,
  sysctls: { ...defaultSysctls, ...sysctls },
});

describe("against the real kube-proxy", () => {
  const help = [...real("kube-proxy", "--help").matchAll(/^ {2}(?:-\w,| {3}) --(\S+)(?: (\S+))? {2}/gm)];
  const ourFlags = [...ALL_OPTIONS.flatMap(({ flag }) => flag ?? []), "help", "version"];
  const ourFields = ALL_OPTIONS.flatMap(({ field }) => field ?? []);

  it("knows every flag, and which of them are booleans", () => {
    expect(help.length).toBeGreaterThan(50);
    expect(ourFlags).toEqual(expect.arrayContaining(help.map(([, flag]) => flag)));
    for (const [, flag, type] of help.filter(([, flag]) => flag !== "help"))
      expect(ALL_OPTIONS.find((spec) => spec.flag === flag)?.syntax === "bool", flag).toBe(!type);
  });

  it("has every flag and field in the docs table once, and nothing else", () => {
    const docs = section("reference.md", "Flags");
    const rows = docs.split("\n").filter((line) => line.startsWith("| "));
    const column = (i: number) =>
      rows.flatMap((row) => row.split("|")[i]?.match(/(?<=`(--)?)\w[\w.-]*(?=`)/g) ?? []);
    expect([...column(1), "help", "version"].sort()).toEqual(ourFlags.toSorted());
    expect(column(2).sort()).toEqual(ourFields.toSorted());
    const leaves = (value: unknown, path: string[]): string[] =>
      value && typeof value === "object"
        ? Object.entries(value).flatMap(([key, inner]) => leaves(inner, [...path, key]))
        : [path.join(".")];
    const theirs = leaves(parse(readFileSync(writtenByKubeProxy(), "utf8")), []);
    expect([...column(2), "kind", "apiVersion"]).toEqual(expect.arrayContaining(theirs));
  });

  it("takes kubeadm's file as the defaults, with no warning", () => {
    const printed = real(
      "kubeadm",
      "config",
      "print",
      "init-defaults",
      "--component-configs=KubeProxyConfiguration",
    );
    const kubeconfig = "/var/lib/kube-proxy/kubeconfig.conf";
    expect(read(`--config=${file(printed)}`)).toEqual({
      ...read(),
      kubeconfig,
      warnings: [],
      sysctls: {},
    });
  });

  it("takes kube-proxy's own defaults as ours, with no warning", () => {
    const theirs = read(`--config=${writtenByKubeProxy()}`);
    expect(Object.keys(theirs.sysctls)).toHaveLength(4);
    expect(allSysctls(theirs)).toEqual(allSysctls(read()));
  });

  it.each([
    "--masquerade_all --iptables-localhost-nodeports=F -v=5 --hostname-override Node-A",
    "--nodeport-addresses=10.0.0.0/8,fd00::/8 --nodeport-addresses 192.168.0.0/16 --v 4",
    "--cluster-cidr=10.0.0.0/8 --cluster-cidr=10.244.0.0/16,fd00::/56 -v2 --kubeconfig=/a",
    "--proxy-mode=nftables --masquerade-all=1 --iptables-sync-period=1m30s",
    "--proxy-mode=ipvs --masquerade-all --ipvs-sync-period=.5h --iptables-sync-period=5s",
    "--detect-local-mode=BridgeInterface --pod-bridge-interface=cni0 --conntrack-udp-timeout=45s",
    "--healthz-bind-address=[::1]:1 --metrics-bind-address=0.0.0.0:2",
    `${withFile("hostnameOverride: a\nlogging: {verbosity: 5}")} --hostname-override=b -v=1`,
    `${withFile("hostnameOverride: a\nlogging: {verbosity: 5}")} --masquerade-all --kubeconfig=/a --cluster-cidr=10.0.0.0/8`,
    withFile("mode: nftables\niptables: {masqueradeAll: true, syncPeriod: 5s}\nnftables: {syncPeriod: 7s}"),
    withFile("mode: ipvs\niptables: {masqueradeAll: yes}\nbindAddress: '::'\nhealthzBindAddress: 10.0.0.1"),
  ])("reads line %# as kube-proxy does", (line) => {
    const meaning = (config: Config) => ({ ...allSysctls(config), warnings: [] });
    expect(meaning(read(line))).toEqual(meaning(read(`--config=${writtenByKubeProxy(line)}`)));
    expect(meaning(read(line))).not.toEqual(meaning(read()));
  });

  it("writes a file that kube-proxy reads back", () => {
    const [line, path] = ["--masquerade-all --nodeport-addresses=primary --conntrack-udp-timeout=1m", file()];
    expect(cli(...line.split(" "), "--write-config-to", path).status).toBe(0);
    expect(allSysctls(read(`--config=${writtenByKubeProxy(`--config=${path}`)}`))).toEqual(
      allSysctls(read(line)),
    );
  });
});

it.each<[string, Partial<Config>]>([
  ["--detect-local-mode=NodeCIDR --cluster-cidr=10.0.0.0/8", { podDetection: { by: "node-cidrs" } }],
  ["--detect-local-mode=ClusterCIDR --cluster-cidr=", { podDetection: { by: "device" } }],
  [
    "--detect-local-mode=InterfaceNamePrefix --pod-interface-name-prefix=cali",
    { podDetection: { by: "prefix", name: "cali" } },
  ],
  ["--external-ip-cidrs=none", { externalIpCidrs: [] }],
  ["--external-ip-cidrs=192.0.2.1/24", { externalIpCidrs: ["192.0.2.0/24"] }],
  ["--localhost-hostports=false", { localhostHostPorts: false, localhostNodePorts: true }],
  ["--iptables-localhost-nodeports=false", { localhostHostPorts: true, localhostNodePorts: false }],
  [
    "--nodeport-addresses=primary,localhost,all,10.0.0.1/8",
    { nodePortAddresses: ["primary", "localhost", "all", "10.0.0.0/8"] },
  ],
  ["--feature-gates=AllowServiceExternalIPs=false", { allowExternalIps: false }],
  [withFile("featureGates: {AllowServiceExternalIPs: false}"), { allowExternalIps: false }],
  ["--proxy-mode=nftables", { nodePortAddresses: ["primary", "127.0.0.0/8", "::1/128"] }],
  ["--metrics-bind-address= --healthz-port=0", { metricsAddress: undefined, healthzAddress: undefined }],
  ["--metrics-port=9", { metricsAddress: { host: "127.0.0.1", port: 9 } }],
  [
    "--max-frontends=10 --max-backends=11 --max-affinities=12",
    { maxFrontends: 10, maxBackends: 11, maxAffinities: 12 },
  ],
  ["--master=https://api -v 4", { master: "https://api", logLevel: "debug" }],
  ["--conntrack-max-per-core=0 --conntrack-min=5 --conntrack-tcp-timeout-established=0", { sysctls: {} }],
  ["--conntrack-udp-timeout=1ms", { sysctls: { [`${CONNTRACK}udp_timeout`]: "1" } }],
])("%s", (line, expected) => {
  expect(read(line)).toEqual(expect.objectContaining({ ...expected, warnings: [] }));
});

it("names each feature gate that has no effect", () => {
  expect(read("--feature-gates=AllowServiceExternalIPs=false --feature-gates=WinDSR=true")).toMatchObject({
    allowExternalIps: false,
    warnings: ["These options have no effect here, and can be removed: --feature-gates[WinDSR]."],
  });
});

describe("conntrack's defaults", () => {
  it("give way to each setting, also to a zero", () => {
    const line =
      "--conntrack-max-per-core=0 --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=1m";
    expect(read(line).defaultSysctls).toEqual({});
  });
});

describe("warnings", () => {
  it("names all that has no effect in one", () => {
    const line = `${withFile("ipvs: {strictARP: true, syncPeriod: 5s}\nfeatureGates: {}")} --oom-score-adj -5`;
    expect(read(line).warnings).toEqual([
      expect.stringMatching(/: ipvs.strictARP, --oom-score-adj, ipvs.syncPeriod\.$/),
    ]);
  });

  it("names the flags that the file replaces, and keeps those with no field", () => {
    const config = read(`${withFile("")} --masquerade-all --max-flows=50`);
    expect(config).toMatchObject({
      maxFlows: 50,
      warnings: [expect.stringMatching(/replaces.*: --masquerade-all\.$/)],
    });
  });

  it.each([
    ["clusterCidr: 10.0.0.0/8", "Did you mean clusterCIDR?"],
    ["conntrak: {min: 1}", "Did you mean conntrack?"],
    ["masqueradeAll: true", "Did you mean iptables.masqueradeAll?"],
    ["iptables.masqueradeAll: true", "Write it as nested keys."],
    ["mode: ipvs\nmode: iptables", ":4: this key appears twice"],
    ['"\\e[2J": 1', '"\\u001b[2J" is not a field'],
  ])("%j", (fields, warning) => {
    expect(read(withFile(fields)).warnings).toEqual([expect.stringContaining(warning)]);
  });
});

describe("bad input", () => {
  it("is reported all at once, a line each, with field and index", () => {
    const fields =
      "nodePortAddresses: [10.0.0.0/8, 10.0.0/8]\nclusterCIDR: 10.0.0.0/8,x\ndetectLocalMode: nodecidr";
    const { status, stderr } = cli(withFile(fields), "run", "--max-flows=1");
    expect(stderr.trimEnd().split("\n")).toEqual([
      expect.stringMatching(/^fairlead: .*yaml: detectLocalMode: .*Did you mean NodeCIDR\?$/),
      expect.stringContaining('clusterCIDR[1]: "x" is not a CIDR'),
      expect.stringContaining('nodePortAddresses[1]: "10.0.0/8" is not a CIDR'),
      "fairlead: --max-flows: 1 is not a whole number from 10 to 9999999.",
    ]);
    expect(status).toBe(1);
  });

  it.each([
    ["--nodeport-addresses=primary,loopback", '"loopback" is not a CIDR'],
    ["--external-ip-cidrs=none,10.0.0.0/8", "cannot be mixed"],
    ["--feature-gates=AllowServiceExternalIPs=no", '[AllowServiceExternalIPs]: "no" is not true or false'],
    ["--cluster-cidr=10.0.0.0/8,11.0.0.0/8", "one family"],
    ["--detect-local-mode=BridgeInterface", "Set --pod-bridge-interface."],
    ["--conntrack-udp-timeout=30", "not a duration"],
    ["--conntrack-udp-timeout=-1s", "not a duration"],
    ["--iptables-sync-period=0", "the period is 0"],
    ["--healthz-bind-address=0.0.0.0:65536", "not an address"],
    ["--masquerade-all=yes", "not true or false"],
    ["--kube-api-burst=x", "not a whole number"],
    ["--manifests=a --kubeconfig=b", "two sources"],
    ["--config=/no/file", "cannot be read"],
  ])("%s", (line, problem) => {
    expect(problems(line)).toEqual([expect.stringContaining(problem)]);
  });

  it.each([
    ["", "FILE holds no KubeProxyConfiguration"],
    ["kind: ConfigMap", "config.conf"],
    ["kind: KubeProxyConfiguration", "apiVersion is missing"],
    [`${HEADER}ipvs:\n\tscheduler: rr`, "FILE:4: Tabs"],
    [`${HEADER}mode:\u00a0ipvs`, "FILE:3: there is a no-break space"],
    [`${HEADER}conntrack: {min: "5"}`, "Remove the quotes."],
    [`${HEADER}conntrack: 5`, "conntrack: 5 is not a mapping"],
    [`${HEADER}mode: *nothing`, "Correct the YAML"],
  ])("file %#", (content, problem) => {
    expect(problems(`--config=${file(content)}`)).toEqual([expect.stringContaining(problem)]);
  });

  it.each([
    [["claenup"], "Did you mean cleanup?"],
    [["--masquerade-all", "false"], "--masquerade-all=false"],
    [["--nodeport-adresses=primary"], "Did you mean --nodeport-addresses?"],
  ])("%j", (args, remedy) => {
    expect(cli(...args)).toMatchObject({ status: 1, stderr: expect.stringContaining(remedy) });
  });
});

it("reads a file however it was saved", () => {
  const text = `${HEADER}mode: nftables\n`;
  const saved = [
    text.replaceAll("\n", "\r"),
    Buffer.from(`\ufeff${text}`, "utf16le"),
    JSON.stringify(parse(text)),
  ];
  for (const content of saved)
    expect(read(`--config=${file(content)}`).nodePortAddresses).toContain("primary");
});

it("prints its version, and a help without the flags that have no effect", () => {
  expect(cli("--version=raw").stdout).toMatch(/^\d+\.\d+\.\d+\n$/);
  const { stdout } = cli("--help");
  expect(stdout).toContain("--masquerade-all");
  expect(stdout).not.toContain("--ipvs-");
});

// These two settings are the whole machine's, so a folder stands in for the root.
describe("the size of the kernel's conntrack table", () => {
  it.each([
    [{}, undefined],
    [{ conntrackPerCore: 100_000 }, "800000"],
    [{ conntrackPerCore: 10 }, "262144"],
    [{ conntrackPerCore: 10, maxFlows: 10 }, "131072"],
    [{ conntrackPerCore: 200_000 }, "1048576"],
    [{ maxFlows: 2_000_000 }, "2000000"],
    [{ conntrackPerCore: 0, maxFlows: 2_000_000 }, undefined],
    [{ conntrackMin: 1_000_000 }, "1000000"],
    [{ conntrackMin: 10 }, "262144"],
  ])("%j on 8 CPUs", (values, max) => {
    expect(conntrackSysctls(values, 8)[`${CONNTRACK}max`]).toBe(max);
  });

  it.each([
    ["1024", "200000"],
    ["262144", "262144"],
  ])("takes a hash size of %s to %s", (before, after) => {
    const sysctls = conntrackSysctls({ conntrackPerCore: 100_000, tcpBeLiberal: true }, 8);
    const paths = [`${CONNTRACK}max`, HASH_SIZE].map((path) => join(folder, path));
    for (const path of paths) {
      mkdirSync(dirname(path), { recursive: true });
      writeFileSync(path, `${before}\n`);
    }
    expect(applySysctls(sysctls, folder)).toEqual([expect.stringMatching(/be_liberal .* does not exist/)]);
    expect(paths.map((path) => readFileSync(path, "utf8").trim())).toEqual(["800000", after]);
  });
});

describe("the IPVS scheduler", () => {
  it.each([
    ["", "round-robin"],
    ["wrr", "round-robin"],
    ["lc", "least-connections"],
    ["sed", "least-connections"],
    ["sh", "maglev"],
    ["mh", "maglev"],
    ["ovf", "random"],
  ])("%j gives %s in IPVS mode, and the reason for the log", (scheduler, algorithm) => {
    expect(read(withFile(`mode: ipvs\nipvs: {scheduler: "${scheduler}"}`))).toMatchObject({
      algorithm,
      whyAlgorithm: expect.stringMatching(`is ${algorithm}, .*"${scheduler || "rr"}"`),
      warnings: [],
    });
  });

  it.each([
    ["--ipvs-scheduler=lc", "random"],
    ["--proxy-mode=ipvs --ipvs-scheduler=lc --algorithm=maglev", "maglev"],
  ])("has no effect in %s", (line, algorithm) => {
    const warnings = [expect.stringContaining("--ipvs-scheduler")];
    expect(read(line)).toMatchObject({ algorithm, whyAlgorithm: undefined, warnings });
  });
});

describe("the packet path", () => {
  it("takes its mark from the flag or the file, and refuses a bit that a mark lacks", () => {
    const lines = [
      "",
      "--iptables-masquerade-bit=0",
      withFile("mode: nftables\nnftables: {masqueradeBit: 31}"),
    ];
    expect(lines.map((line) => read(line).masqueradeBit)).toEqual([14, 0, 31]);
    expect(problems("--iptables-masquerade-bit=32")).toHaveLength(1);
  });
});
