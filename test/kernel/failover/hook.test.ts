import { existsSync, rmSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { describe, expect, it } from "vitest";
import { cli } from "../../lab/cli.ts";
import { useLab } from "../../lab/fixtures.ts";
import { run } from "../../lab/process.ts";
import { until } from "../../lab/wait.ts";
import { serviceOn } from "./support.ts";

const pathOf = (relative: string) => fileURLToPath(new URL(relative, import.meta.url));

describe("the sock_ops hook", { tags: ["long"] }, () => {
  const lab = useLab({ cni: "routed", agents: { flags: ["--iptables-sync-period=1s"] } });

  it("is named while another program holds it, and keeps no other hook from being repaired", async () => {
    const { nodeA } = lab;
    const [object, pin] = [join(lab.folder, "other.bpf.o"), join(nodeA.bpffs, "other")];
    const link = (name: string) => join(nodeA.bpffs, "fairlead/links", name);
    await run("bash", [pathOf("../../../bpf/compile.sh"), pathOf("other-sock-ops.bpf.c"), object]);
    await nodeA.sh(
      `bpftool prog load ${object} ${pin}; bpftool cgroup attach ${nodeA.cgroup} sock_ops pinned ${pin}`,
    );
    const { dial } = await serviceOn(lab, [lab.podOnA, lab.podOnB], { serve: true });
    expect(await dial(lab.client)).toHaveProperty("backend");
    await lab.agent(nodeA).logged(/holds its sock_ops hook exclusively/);
    expect((await cli(nodeA, "doctor").ended).stdout).toContain("Socket hooks are not attached: sock_ops.");

    rmSync(link("connect4"));
    await until("the repair", () => existsSync(link("connect4")));
    await nodeA.sh(`bpftool cgroup detach ${nodeA.cgroup} sock_ops pinned ${pin}`);
    await until("the hook", () => existsSync(link("sock_ops")));
  });
});
