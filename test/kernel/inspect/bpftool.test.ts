import { expect, it } from "vitest";
import { Pins } from "../../../src/datapath/state/pins.ts";
import { ipv4 } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import { section } from "../../lab/manual.ts";
import { run } from "../../lab/process.ts";

const lab = useLab();

it("prints what the manual says for its commands", async () => {
  await lab.service({
    name: "web",
    type: "NodePort",
    ports: [{ port: 80, nodePort: 30080 }],
    backends: [lab.podOnB],
  });
  await lab.outside.open(lab.nodeA.address(ipv4), 30080);
  const page = section("troubleshooting.md", "Read the maps with bpftool");
  const blocks = (language: string) =>
    [...page.matchAll(new RegExp(`\`\`\`${language}\\n(.*?)\`\`\``, "gs"))].map(([, text]) => text).join("");
  expect(blocks("json")).toContain("BACKEND_READY");
  expect(await lab.nodeA.sh(`BPF_ROOT=${lab.nodeA.bpffs}\n${blocks("sh")}`)).toBe(blocks("json"));
});

it.each([
  ["maps", "map", "fl_frontends"],
  ["programs", "prog", "fl_ingress"],
] as const)("pins all %s under their own fl_ names, with BTF", async (folder, kind, known) => {
  const pins = new Pins(lab.nodeA.bpffs);
  expect(pins.list(folder)).toContain(known);
  const withoutTypes = [];
  for (const name of pins.list(folder)) {
    const info = JSON.parse(await run("bpftool", ["-j", kind, "show", "pinned", pins.path(folder, name)]));
    expect([name, info.name]).toEqual([expect.stringMatching(/^fl_/), name]);
    if (!info.btf_id) withoutTypes.push(info.type);
  }
  // The kernel takes no BTF for these kinds of map.
  expect([...new Set(withoutTypes)].sort()).toEqual(folder === "maps" ? ["array_of_maps", "ringbuf"] : []);
});
