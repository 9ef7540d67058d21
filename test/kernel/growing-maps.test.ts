import { expect, it } from "vitest";
import { ipv4 } from "../lab/family.ts";
import { useLab } from "../lab/fixtures.ts";
import { tablesOf } from "../lab/maps.ts";
import { NO_CACHE } from "../lab/network/network.ts";
import { largeService } from "../lab/objects/bulk.ts";
import { startTraffic } from "../lab/traffic.ts";

const lab = useLab({ agents: { flags: NO_CACHE } });

async function shown(map: string) {
  const path = `${lab.nodeA.bpffs}/fairlead/maps/${map}`;
  return JSON.parse(await lab.nodeA.run("bpftool", "--json", "map", "show", "pinned", path));
}

it("takes under 30 MB for the maps of a few Services, and reports their limits", async () => {
  await lab.service({ type: "NodePort", backends: [lab.podOnB] });
  const names = (await lab.nodeA.run("ls", `${lab.nodeA.bpffs}/fairlead/maps`)).trim().split("\n");
  let bytes = 0;
  for (const name of names) bytes += (await shown(name)).bytes_memlock;
  expect(bytes).toBeLessThan(30e6);
  const metrics = await lab.agent(lab.nodeA).metrics();
  expect(metrics.get('fairlead_map_max_entries{map="fl_backends"}')).toBe(524_288);
});

it("grows them under traffic, and keeps their entries, types and size over a restart", {
  tags: ["ci"],
}, async () => {
  const web = await lab.service({ type: "NodePort", backends: [lab.podOnA, lab.podOnB] });
  const stopTraffic = await startTraffic(lab, web);
  await lab.apply(...largeService({ ports: 30, endpoints: 600, externalIPs: 300 }));
  const late = await lab.service({ type: "NodePort", backends: [lab.podOnB] });
  expect((await stopTraffic()).faults).toEqual([]);
  for (let run = 0; run < 2; run++) {
    expect(await shown("fl_backends")).toMatchObject({ max_entries: 524_288, btf_id: expect.any(Number) });
    expect(await shown("fl_frontends")).toMatchObject({ max_entries: 262_144 });
    expect([...tablesOf(lab.nodeA).slots.entries()].length).toBeGreaterThan(18_000);
    for (const { nodePort } of [web, late])
      expect((await lab.outside.dial(lab.nodeA.address(ipv4), nodePort)).backend).toMatch(/^pod-/);
    expect(lab.agent(lab.nodeA).complaints).toEqual([]);
    await lab.agent(lab.nodeA).stop("SIGKILL");
    await lab.startAgent(lab.nodeA);
  }
});
