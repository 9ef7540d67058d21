/** What fairlead/client-address: keep costs an outside client of a pod on the other node. */
import { KeyFile } from "../test/lab/cluster-key.ts";
import { ipv4 } from "../test/lab/family.ts";
import { Lab } from "../test/lab/lab.ts";
import { type CniName, cnis } from "../test/lab/network/network.ts";
import { PORTS } from "./objects.ts";
import { progress } from "./progress.ts";
import { KEEP_MEASURES, type Recorder } from "./samples.ts";
import { KEEP_CANDIDATES } from "./targets.ts";
import { startClient, startServer } from "./tools.ts";
import { takeTurns } from "./traffic.ts";

async function serviceAddress(lab: Lab, mode: "auto" | "keep"): Promise<string> {
  const ports = Object.values(PORTS).map((port) => ({ port, targetPort: port }));
  const annotations = { "fairlead/client-address": mode };
  const web = await lab.service({
    externalIPs: true,
    annotations,
    ports,
    backends: [lab.podOnB],
    serve: false,
  });
  return web.externalIP(ipv4);
}

async function measureOn(cni: CniName, rounds: number, record: Recorder): Promise<void> {
  const lab = await Lab.start({
    cni,
    ipv6: false,
    agents: { flags: [new KeyFile().flag] },
  });
  const [plain, kept] = KEEP_CANDIDATES[cni];
  const turns = [
    { name: plain, address: await serviceAddress(lab, "auto") },
    { name: kept, address: await serviceAddress(lab, "keep") },
  ];
  const server = await lab.podOnB.serve(PORTS.echo);
  const seen = await Promise.all(turns.map(({ address }) => lab.outside.dial(address, PORTS.echo)));
  if (seen.findIndex(({ client }) => client === lab.outside.address(ipv4)) !== 1)
    throw new Error(`Only the second Service must see its client: ${JSON.stringify(seen)}`);
  await server.close();

  await startServer(lab.podOnB, "b");
  const client = await startClient(lab.outside);
  const runners = turns.map(({ name, address }) => ({ name, client, addresses: [address] }));
  await takeTurns(runners, KEEP_MEASURES, rounds, record);
  await lab.close();
}

export async function measureKeep(rounds: number, record: Recorder): Promise<void> {
  for (const cni of cnis) {
    progress(`Kept clients: ${cni}`);
    await measureOn(cni, rounds, record);
  }
}
