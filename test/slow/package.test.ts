import { spawn } from "node:child_process";
import * as fs from "node:fs";
import { basename, dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { beforeAll, describe, expect, it } from "vitest";
import { fairlead } from "../lab/agent.ts";
import { useLab } from "../lab/fixtures.ts";
import { hooksOf } from "../lab/hooks.ts";
import { Process, run } from "../lab/process.ts";

const checkout = fileURLToPath(new URL("../..", import.meta.url));
const lab = useLab({ agents: false });
const at = (...parts: string[]) => join(lab.folder, ...parts);

/** The names of PATHs: every program of the machine, all but clang, LLVM and CMake, or Node.js and a shell. */
type Tools = "all-tools" | "no-clang" | "laptop";

function linkPrograms(tools: Tools, without?: RegExp): void {
  const folders = (process.env.PATH ?? "").split(":").filter((folder) => fs.existsSync(folder));
  const programs = new Map<string, string>();
  for (const folder of folders.filter((folder) => !folder.includes("node_modules")).reverse())
    for (const name of fs.readdirSync(folder)) programs.set(name, join(folder, name));
  fs.mkdirSync(at(tools));
  for (const [name, path] of programs) if (!without?.test(name)) fs.symlinkSync(path, at(tools, name));
}

/** Runs a command as a user would, with nothing of this checkout in the environment. */
function user(tools: Tools, cwd: string, ...command: string[]): Process {
  fs.mkdirSync(cwd, { recursive: true });
  const env = {
    PATH: at(tools),
    HOME: at("home"),
    npm_config_cache: at("cache"),
    npm_config_registry: fs.readFileSync(at("cache", "registry"), "utf8").trim(),
    npm_config_offline: "true",
    npm_config_audit: "false",
    npm_config_update_notifier: "false",
  };
  return new Process(spawn("env", command, { cwd, env }));
}

/** A prefix for a command, which then sees no such file or folder. Whiteouts leave the machine's alone. */
async function hiding(path: string): Promise<string[]> {
  const layer = fs.mkdtempSync(at("layer-"));
  await run("mknod", [join(layer, basename(path)), "c", "0", "0"]);
  const script = 'mount -t overlay -o "lowerdir=$1:$2" hidden "$2" && shift 2 && exec "$@"';
  return ["unshare", "--mount", "sh", "-c", script, "sh", layer, fs.realpathSync(dirname(path))];
}

/** Commits the work tree's sources, so that edits are tested and nothing built comes along. */
async function commitSources(repository: string): Promise<void> {
  const listed = await run("git", ["-C", checkout, "ls-files", "-zco", "--exclude-standard"]);
  for (const file of listed.split("\0").filter((file) => file && fs.existsSync(join(checkout, file))))
    fs.cpSync(join(checkout, file), join(repository, file));
  const git = ["git", "-c", "user.name=lab", "-c", "user.email=lab@example.com"];
  for (const args of [["init"], ["add", "."], ["commit", "-m", "Sources"]])
    await user("all-tools", repository, ...git, ...args).output();
}

async function expectToServe(program: string): Promise<void> {
  // Each install starts from an empty node, so that it must load its own BPF object.
  await lab.nodeA.spawn([program, "cleanup", "--bpf-root", lab.nodeA.bpffs]).output();
  expect(await hooksOf(lab.nodeA)).toEqual([]);
  const agent = await lab.startAgent(lab.nodeA, {
    // In place of the checkout's `node main.js`.
    wrapper: ["sh", "-c", `shift ${fairlead.length} && exec "$0" "$@"`, program],
    env: { PATH: at("no-clang") },
  });
  try {
    const web = await lab.service({ type: "NodePort", backends: [lab.podOnB] });
    for (const family of lab.families) {
      expect(await lab.client.dial(web.clusterIP(family), 80)).toMatchObject({ backend: "pod-b" });
      expect(await lab.outside.dial(lab.nodeA.address(family), web.nodePort)).toMatchObject({
        backend: "pod-b",
      });
    }
    expect(agent.complaints).toEqual([]);
  } finally {
    await agent.stop();
  }
}

beforeAll(async () => {
  const cache = join(checkout, ".tools/npm-cache");
  if (!fs.existsSync(join(cache, "stamp"))) throw new Error("No npm cache. Run scripts/fill-npm-cache.sh.");
  // A copy, because npm writes to it, and would leave root's files in the work tree.
  await run("cp", ["-r", cache, at("cache")]);
  linkPrograms("all-tools");
  linkPrograms("no-clang", /clang|llvm|^llc|cmake|^tsc$/);
  linkPrograms("laptop", /^(?!(node|npm|env|sh)$)/);
  await commitSources(at("repository"));
});

describe("the tarball", () => {
  const program = () => at("global/bin/fairlead");
  const addon = () => at("global/lib/node_modules/fairlead/build/Release/fairlead.node");
  const npm = (...args: string[]) => ["npm", "--global", "--prefix", at("global"), ...args];
  const start = (...prefix: string[]) =>
    user("no-clang", at("home"), ...prefix, program(), "cleanup", "--bpf-root", lab.nodeA.bpffs).ended;

  beforeAll(async () => {
    await run("git", ["clone", at("repository"), at("packed")]);
    fs.symlinkSync(join(checkout, "node_modules"), at("packed/node_modules"));
    const packed = await user("all-tools", at("packed"), "npm", "pack", "--pack-destination", "..").output();
    fs.rmSync(at("packed"), { recursive: true });
    const tarball = at(packed.trim().split("\n").at(-1) ?? "");
    await user("no-clang", at("home"), ...npm("install", tarball)).output();
  }, 300_000);

  it("installs with no clang or CMake, and serves a Service", async () => {
    const search = "command -v clang || command -v cmake || command -v llvm-strip || echo none";
    expect(await user("no-clang", at("home"), "sh", "-c", search).output()).toBe("none\n");
    await expectToServe(program());
  });

  it("has the kubectl plugin as its second command", async () => {
    const help = await user("no-clang", at("home"), at("global/bin/kubectl-fairlead"), "--help").output();
    expect(help).toContain("Usage: kubectl fairlead");
  });

  it.each([
    ["/usr/include/bpf", "libbpf-dev"],
    ["/usr/include/libmnl", "libmnl-dev"],
    ["/usr/include/libnftnl", "libnftnl-dev"],
  ])("does not build without %s, and says to install %s", async (headers, name) => {
    const rebuild = user("no-clang", at("home"), ...(await hiding(headers)), ...npm("rebuild", "fairlead"));
    expect(await rebuild.ended).toMatchObject({
      code: 1,
      stderr: expect.stringContaining(`run: apt-get install ${name}\n`),
    });
  });

  it.each([
    ["libbpf.so.1", "libbpf1"],
    ["libmnl.so.0", "libmnl0"],
    ["libnftnl.so.11", "libnftnl11"],
    ["libelf.so.1", "libelf1"],
  ])("does not start without %s, and says to install %s", async (library, name) => {
    const path = (await run("ldd", [addon()])).split(/\s/).find((word) => word.endsWith(`/${library}`));
    expect(await start(...(await hiding(path ?? library)))).toMatchObject({
      code: 1,
      stderr: `fairlead: The library ${library} is missing. On Debian, run: apt-get install ${name}\n`,
    });
  });

  it("says how to build an addon that is damaged or was never built, and that works", async () => {
    fs.writeFileSync(addon(), "damaged");
    expect((await start()).stderr).toMatch(/^fairlead: The addon does not load .*npm rebuild fairlead.*\n$/);
    fs.rmSync(dirname(dirname(addon())), { recursive: true });
    expect((await start()).stderr).toMatch(/^fairlead: The addon was never built.*npm rebuild fairlead.*\n$/);
    await user("no-clang", at("home"), ...npm("rebuild", "fairlead")).output();
    expect(await start()).toMatchObject({ code: 0 });
  });
});

describe("the kubectl plugin's own tarball", () => {
  const onLaptop = (...command: string[]) => user("laptop", at("home"), ...command);

  it("installs for macOS with no compiler, and kubectl runs it", async () => {
    await run("git", ["clone", at("repository"), at("plugin")]);
    fs.symlinkSync(join(checkout, "node_modules"), at("plugin/node_modules"));
    const pack = ["npm", "pack", "./packages/kubectl-fairlead", "--pack-destination", ".."];
    const packed = await user("laptop", at("plugin"), ...pack).output();
    fs.rmSync(at("plugin"), { recursive: true });
    const tarball = at(packed.trim().split("\n").at(-1) ?? "");
    await onLaptop(
      "npm",
      "install",
      "--global",
      "--prefix",
      at("mac"),
      "--os=darwin",
      "--cpu=arm64",
      tarball,
    ).output();

    const installed = at("mac/lib/node_modules/kubectl-fairlead");
    const manifest = JSON.parse(fs.readFileSync(join(installed, "package.json"), "utf8"));
    expect(Object.keys(manifest).filter((key) => /^(os|cpu)$|dependencies/i.test(key))).toEqual([]);
    expect(Object.keys(manifest.scripts)).toEqual(["prepack"]);

    fs.symlinkSync(at("mac/bin/kubectl-fairlead"), at("laptop/kubectl-fairlead"));
    expect(await onLaptop("kubectl-fairlead", "status").ended).toMatchObject({
      code: 1,
      stderr: expect.stringMatching(/^fairlead: kubectl did not start .*PATH\.\n$/),
    });
    fs.symlinkSync(at("all-tools/kubectl"), at("laptop/kubectl"));
    const { version } = JSON.parse(fs.readFileSync(join(checkout, "package.json"), "utf8"));
    expect(await onLaptop("kubectl", "fairlead", "--version").output()).toBe(`${version}\n`);
  });
});

describe("a git URL", () => {
  function install(tools: Tools): Process {
    fs.mkdirSync(at(`${tools}-project`));
    fs.writeFileSync(at(`${tools}-project/package.json`), "{}");
    return user(tools, at(`${tools}-project`), "npm", "install", `git+file://${at("repository")}`);
  }

  it("installs and serves a Service", async () => {
    await install("all-tools").output();
    await expectToServe(at("all-tools-project/node_modules/.bin/fairlead"));
  });

  it("does not install without clang, and says how to get it", async () => {
    expect(await install("no-clang").ended).toMatchObject({
      code: 1,
      stderr: expect.stringContaining("run: apt-get install clang llvm\n"),
    });
  });
});
