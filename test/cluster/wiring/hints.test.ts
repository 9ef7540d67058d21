/** With the defaults, each of these set-ups fails, and explain names the setting that mends it. */
import { describe, expect, it } from "vitest";
import { cliJson } from "../../lab/cli.ts";
import { ipv4 } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import type { Lab } from "../../lab/lab.ts";
import { addSecondNetwork, addSecondRouter, secondRouterOf } from "./set-ups.ts";

const outside = (lab: Lab) => lab.outside;

/** With its connection mark, the node would find the way back by itself. */
async function addUnmarkedRouter(lab: Lab): Promise<void> {
  await addSecondRouter(lab);
  await lab.nodeA.nft("delete table inet routers");
}

describe.each([
  { setting: "fairlead/client-address=hide", prepare: addSecondNetwork, client: outside },
  { setting: "--reply-path=sender", prepare: addUnmarkedRouter, client: secondRouterOf },
])("a node that needs $setting", ({ setting, prepare, client }) => {
  const lab = useLab({ rpFilter: 2 });

  it("is told so", async () => {
    await prepare(lab);
    const web = await lab.service({ type: "LoadBalancer", backends: [lab.podOnA] });
    const address = web.loadBalancerIP(ipv4);
    expect(await client(lab).dial(address, web.port, { timeout: 1100 })).toEqual({ error: "timeout" });

    expect(
      JSON.stringify(await cliJson(lab.nodeA, "explain", `${address}:${web.port}`, "--from", "outside")),
    ).toContain(setting);
  });
});
