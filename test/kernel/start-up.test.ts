import { appendFileSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { DEFAULT_LIMITS } from "../../src/datapath/maps/sizes.ts";
import { loadDatapath } from "../../src/datapath/state/load.ts";
import { Pins } from "../../src/datapath/state/pins.ts";
import { loadNative, OBJECT_PATH } from "../../src/native.ts";
import { fairlead } from "../lab/agent.ts";
import { ipv4 } from "../lab/family.ts";
import { useLab } from "../lab/fixtures.ts";
import { until } from "../lab/wait.ts";

const lab = useLab({ agents: false });
const cgroup = () => ["--cgroup-root", lab.nodeA.cgroup];
const bpffs = () => ["--bpf-root", lab.nodeA.bpffs];
const all = () => [...cgroup(), ...bpffs(), ...lab.store.agentFlags];

function file(name: string, content: string | Buffer) {
  writeFileSync(join(lab.folder, name), content);
  return join(lab.folder, name);
}

const unmounting = (type: string) => [
  "unshare",
  "--mount",
  "sh",
  "-ec",
  `findmnt -lnt ${type} -o TARGET | tac | xargs -r umount -l; exec "$@"`,
  "-",
];

describe("a start-up fault gives one line with its cause and remedy", () => {
  it.each<[string, () => string[], RegExp, string[]?]>([
    ["no privileges", all, /lacks CAP_BPF.*Run it as root/, ["setpriv", "--bounding-set=-all"]],
    ["a user namespace", all, /kernel refused.*user namespace/, ["unshare", "--map-root-user"]],
    [
      "no cgroup2",
      () => [...bpffs(), ...lab.store.agentFlags],
      /No cgroup2.*mount -t/,
      unmounting("cgroup2"),
    ],
    ["no bpffs", () => [...cgroup(), ...lab.store.agentFlags], /No bpf .*mount -t bpf/, unmounting("bpf")],
    [
      "a wrong cgroup",
      () => [...all(), "--cgroup-root", lab.folder],
      /--cgroup-root .* not a folder in a cgroup2/,
    ],
    ["a wrong bpffs", () => [...all(), "--bpf-root", "/no/where"], /--bpf-root \/no\/where .*findmnt -t bpf/],
    ["no kubeconfig", () => [...cgroup(), ...bpffs()], /--kubeconfig/],
    ["a missing kubeconfig", () => [...cgroup(), ...bpffs(), "--kubeconfig", "/no/file"], /\/no\/file/],
    ["a bad kubeconfig", () => [...cgroup(), ...bpffs(), "--kubeconfig", file("kc", "a: [\n")], /\/kc/],
    ["missing manifests", () => [...all(), "--manifests", "/no/file"], /\/no\/file/],
    ["a bad manifest", () => [...all(), "--manifests", file("m.yaml", "a: 1\nb: [\n")], /m\.yaml:\d/],
    ["a misspelt flag", () => [...all(), "--cluster-cdir", "x"], /--cluster-cdir.*--cluster-cidr/],
    ["a bad CIDR", () => [...all(), "--cluster-cidr", "10.0.0.0/8,\x1b[2J"], /--cluster-cidr.*not a CIDR/],
  ])("%s", async (_, flags, message, wrapper = []) => {
    const { code, stderr } = await lab.nodeA.spawn([...wrapper, ...fairlead, "run", ...flags()]).ended;
    expect(stderr).toMatch(/^fairlead: \P{Cc}+\n$/u);
    expect(stderr).toMatch(message);
    expect(code).toBe(1);
    expect(new Pins(lab.nodeA.bpffs).list("links")).toEqual([]);
  });

  it("a kernel that lacks a helper", async () => {
    // To the verifier, a helper number from the future is the same as a missing feature.
    const object = readFileSync(OBJECT_PATH);
    const callSetRetval = Buffer.from([0x85, 0, 0, 0, 187, 0, 0, 0]);
    object.writeUInt32LE(9999, object.indexOf(callSetRetval) + 4);
    const native = loadNative();
    const faulty = { ...native, openObject: () => native.openObject(file("future.o", object)) };
    await expect(loadDatapath(faulty, new Pins(lab.nodeB.bpffs), DEFAULT_LIMITS)).rejects.toThrow(
      /^The kernel refused the BPF object \(.*9999.*\)\. Fairlead needs Linux 6\.1/,
    );
  });
});

it("finds cgroup2 and bpffs by itself, and takes flags before the subcommand", async () => {
  // The node gets a cgroup namespace and fresh mounts, so the only cgroup2 in sight is its own.
  const mounts = 'mkdir "$0/c" "$0/b"; mount -t cgroup2 none "$0/c"; mount -t bpf none "$0/b"; exec "$@"';
  const wrapper = [...unmounting("cgroup2,bpf"), "unshare", "--cgroup", "sh", "-ec", mounts, lab.folder];
  const web = await lab.service({ backends: [lab.podOnB] });
  const agent = lab.nodeA.spawn([...wrapper, ...fairlead, ...lab.store.agentFlags, "run"]);
  await until("the agent", () => agent.assertRunning("The agent") ?? agent.stdout.includes("programmed"));
  expect(agent.stdout).toContain(`"cgroup":"${lab.folder}/c","pins":"${lab.folder}/b/fairlead"`);
  expect(await lab.client.dial(web.clusterIP(ipv4), web.port)).toMatchObject({ backend: "pod-b" });
  await agent.stop();
});

it("keeps a Service's backends across a restart while the file of its slices is bad", async () => {
  const web = await lab.service({ backends: [lab.podOnB] });
  mkdirSync(join(lab.folder, "split"));
  const files = web.objects().map((object, i) => file(`split/${i}.yaml`, JSON.stringify(object)));
  const source = ["--manifests", join(lab.folder, "split")];
  await (await lab.startAgent(lab.nodeB, { source })).stop();
  appendFileSync(files[1] ?? "", "\nx: [");
  const agent = await lab.startAgent(lab.nodeB, { source });
  expect(await lab.nodeB.dial(web.clusterIP(ipv4), web.port)).toMatchObject({ backend: "pod-b" });
  await agent.stop();
});

it("says so when forwarding is off", async () => {
  await lab.nodeB.sysctl({ "ipv4/ip_forward": 0 });
  const agent = await lab.startAgent(lab.nodeB);
  expect(agent.complaints.map(({ msg }) => msg)).toEqual([expect.stringContaining("net.ipv4.ip_forward=1")]);
  await agent.stop();
});
