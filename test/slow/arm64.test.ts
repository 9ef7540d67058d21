/** QEMU's user mode has no bpf(), so this shows all that comes before the kernel. */
import { fileURLToPath } from "node:url";
import { expect, it } from "vitest";
import { run } from "../lab/process.ts";

const path = (relative: string) => fileURLToPath(new URL(`../../${relative}`, import.meta.url));
const ROOT = path(".tools/arm64");

const DESCRIBE = `
  const native = require(process.argv[1]);
  const object = native.openObject(process.argv[2]);
  const { name, mtu } = native.links()[0];
  console.log(JSON.stringify({ arch: process.arch, maps: object.maps(), programs: object.programs(), name, mtu }));`;

const instructionsOf = (object: string) =>
  run("llvm-objdump", ["--disassemble", object]).then((text) => text.split("\n").slice(2));

it("cross-builds for arm64, where the addon reads the same layouts", { tags: ["long"] }, async () => {
  await run(path("scripts/cross-build.sh"), []);
  const [own, cross] = [path("dist/fairlead.bpf.o"), path("build/arm64/fairlead-arm64.bpf.o")];
  const here = JSON.parse(
    await run(process.execPath, ["-e", DESCRIBE, path("build/Release/fairlead.node"), own]),
  );
  const emulated = [
    "-L",
    ROOT,
    `${ROOT}/usr/bin/node`,
    "-e",
    DESCRIBE,
    path("build/arm64/fairlead.node"),
    cross,
  ];

  expect(JSON.parse(await run("qemu-aarch64", emulated))).toEqual({ ...here, arch: "arm64" });
  expect(here.programs).toContain("fl_ingress");
  expect(await instructionsOf(cross)).toEqual(await instructionsOf(own));
});
