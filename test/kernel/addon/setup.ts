import { execFileSync, spawnSync } from "node:child_process";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { afterAll, beforeAll, onTestFinished } from "vitest";
import { type BpfObject, loadNative } from "../../../src/native.ts";
import { Sandbox } from "../../lab/sandbox.ts";
import { slowdown } from "../../lab/wait.ts";

export const native = loadNative();
const fromHere = (path: string) => fileURLToPath(new URL(path, import.meta.url));
export const sh = (script: string) => execFileSync("sh", ["-ec", script], { encoding: "utf8" });
export const u32 = (value: number) => Buffer.from(Uint32Array.of(value).buffer);
export const words = (bytes: Buffer) => [...new Uint32Array(Uint8Array.from(bytes).buffer)];
export const at = { priority: 1, handle: 1 };
export const missingDevice = 999_999;

export let sandbox: Sandbox;
export let bpffs: string;
export let fixture: string;
export let unsafeFixture: string;

beforeAll(async () => {
  sandbox = new Sandbox();
  bpffs = await sandbox.mountBpffs("bpf");
  fixture = compile("safe.o");
  unsafeFixture = compile("unsafe.o", "-DUNSAFE");
});

afterAll(() => sandbox?.close());

function compile(name: string, ...flags: string[]): string {
  const output = join(sandbox.folder, name);
  const headers = ["-idirafter", `/usr/include/${sh("cc -print-multiarch").trim()}`];
  const files = ["-c", fromHere("../fixtures/addon.bpf.c"), "-o", output];
  execFileSync("clang", ["-target", "bpf", "-O2", "-g", ...headers, ...flags, ...files]);
  return output;
}

export function owned<T extends { close(): void }>(handle: T): T {
  onTestFinished(() => handle.close());
  return handle;
}

export function loaded(): BpfObject {
  const object = owned(native.openObject(fixture));
  object.load();
  return object;
}

export function codeOf(action: () => unknown): string | undefined {
  try {
    action();
    return "no error";
  } catch (error) {
    return (error as NodeJS.ErrnoException).code;
  }
}

/** Runs a script in a new process and network namespace, with `native`, `fs`, `sh` and `fixture` in scope. */
export function inChild(script: string) {
  const addon = JSON.stringify(fromHere("../../../build/Release/fairlead.node"));
  const source = `
    const addon = ${addon}, native = require(addon), fixture = ${JSON.stringify(fixture)};
    const fs = require("node:fs");
    const sh = (script) => require("node:child_process").execSync(script, { encoding: "utf8" });
    ${script}`;
  const { status, stdout, stderr } = spawnSync(
    "unshare",
    ["--net", process.execPath, "--expose-gc", "-e", source],
    { encoding: "utf8", timeout: 20_000 * slowdown },
  );
  return { status, stdout: stdout.trim(), stderr };
}

export const printed = (stdout: string) => ({ status: 0, stdout, stderr: "" });
