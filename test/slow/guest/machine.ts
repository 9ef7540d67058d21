/** Boots a kernel that scripts/setup.sh unpacked, with no way to write to this machine. */
import { spawn } from "node:child_process";
import { copyFileSync, mkdirSync, mkdtempSync, readdirSync, symlinkSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { fileURLToPath } from "node:url";
import { Process, run } from "../../lab/process.ts";

const ROOT = fileURLToPath(new URL("../../..", import.meta.url));
const ROOT_MODULES = ["virtio_pci", "9pnet_virtio", "9p", "overlay", "virtio_console"];

export const quote = (word: string) => `'${word.replaceAll("'", "'\\''")}'`;

async function initramfs(kernel: string, release: string, command: readonly string[]): Promise<string> {
  const tree = mkdtempSync("/run/lab/initramfs-");
  for (const folder of ["bin", "modules", "release"]) mkdirSync(join(tree, folder));
  copyFileSync("/bin/busybox", join(tree, "bin/busybox"));
  copyFileSync(new URL("init", import.meta.url), join(tree, "init"));
  symlinkSync(join(kernel, "lib/modules", release), join(tree, "release", release));

  const needed = await run("modprobe", [
    "-d",
    kernel,
    "-S",
    release,
    "--show-depends",
    "-a",
    ...ROOT_MODULES,
  ]);
  for (const [i, module] of [...new Set(needed.match(/(?<=^insmod )\S+/gm))].entries())
    copyFileSync(module, join(tree, "modules", `${String(i).padStart(2, "0")}-${basename(module)}`));

  const job = [
    // The serial port, which carries the kernel's messages, loses characters on a busy machine.
    "exec >/dev/hvc0 2>&1",
    `export PATH=${quote(process.env.PATH ?? "")}`,
    `cd ${quote(ROOT)} && modprobe br_netfilter && ${command.map(quote).join(" ")} </dev/null`,
    'echo "The command ended with $?."',
    "/bin/busybox poweroff -f",
  ];
  writeFileSync(join(tree, "job"), `${job.join("\n")}\n`);
  await run("sh", ["-ec", 'cd "$0"; find . | busybox cpio -o -H newc >"$0.cpio"', tree]);
  return `${tree}.cpio`;
}

/** Gives QEMU's command line. The guest has 4 CPUs and no network device, unless `changes` say otherwise. */
export async function qemuCommand(
  series: string,
  command: readonly string[],
  changes: Readonly<Record<string, string>> = {},
): Promise<[string, ...string[]]> {
  const kernel = join(ROOT, ".tools/kernels", series);
  const [release = ""] = readdirSync(join(kernel, "lib/modules"));
  const options = {
    "-m": "3072",
    "-smp": "4",
    "-cpu": "Nehalem",
    "-nic": "none",
    "-display": "none",
    "-chardev": "stdio,id=out,mux=on",
    "-serial": "chardev:out",
    "-kernel": join(kernel, "boot", `vmlinuz-${release}`),
    "-initrd": await initramfs(kernel, release, command),
    // Emulating the mitigations costs time and protects nothing here.
    "-append": "console=ttyS0 quiet panic=-1 cgroup_no_v1=all mitigations=off fairlead.guest",
    "-virtfs": "local,path=/,mount_tag=machine,security_model=none,readonly=on,multidevs=remap",
    ...changes,
  };
  const devices = ["-device", "virtio-serial-pci", "-device", "virtconsole,chardev=out"];
  return ["qemu-system-x86_64", "-nodefaults", "-no-reboot", ...devices, ...Object.entries(options).flat()];
}

/** Runs a command in the guest, from the repository's root, and gives its exit code. The console goes to ours. */
export async function runInGuest(
  series: string,
  command: readonly string[],
  timeout: number,
): Promise<number> {
  const [program, ...flags] = await qemuCommand(series, command);
  const qemu = new Process(spawn(program, flags, { timeout, killSignal: "SIGKILL" }));
  qemu.child.stdout?.pipe(process.stdout, { end: false });
  const code = /The command ended with (\d+)\./.exec(await qemu.output())?.[1];
  if (code === undefined)
    throw new Error("The guest stopped before its command ended. Its console is above.");
  return Number(code);
}
