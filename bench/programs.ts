/** The headline once more, by programs that others wrote. */
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Host } from "../test/lab/host.ts";
import type { Lab } from "../test/lab/lab.ts";
import { until } from "../test/lab/wait.ts";
import { MEASURED, untilIdle } from "./cpus.ts";
import { CANDIDATES } from "./names.ts";
import { PROGRAM_PORTS, PROGRAMS_ON_A, PROGRAMS_ON_B, range } from "./objects.ts";
import type { NodePair } from "./pair.ts";
import { progress } from "./progress.ts";
import { type Measure, type Recorder, rotated } from "./samples.ts";

const { http, dns, iperf } = PROGRAM_PORTS;
const COMPARED: readonly string[] = [CANDIDATES.fast, CANDIDATES.fairlead, CANDIDATES.nftables];
const NEAR = PROGRAMS_ON_A.clusterIP.IPv4;

function fileIn(lab: Lab, name: string, content: string): string {
  writeFileSync(join(lab.folder, name), content);
  return join(lab.folder, name);
}

async function startServers({ lab }: NodePair): Promise<void> {
  const temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(
    (name) => `${name}_temp_path ${lab.folder};`,
  );
  const nginx = `daemon off; master_process off; pid ${lab.folder}/nginx.pid; events {}
    http { ${temporary.join(" ")} access_log off; server { listen ${http}; return 200 "hello"; } }`;
  const corefile = `.:${dns} {\nhosts {\n192.0.2.1 web.example\n}\n}\n`;
  const servers: [Host, number, string[]][] = [
    [lab.podOnA, http, ["nginx", "-e", "stderr", "-c", fileIn(lab, "nginx.conf", nginx)]],
    [lab.podOnA, dns, ["coredns", "-quiet", "-conf", fileIn(lab, "Corefile", corefile)]],
    [lab.podOnB, iperf, ["iperf3", "--server", "--interval=0"]],
  ];
  for (const [pod, port, command] of servers) {
    pod.spawn([...MEASURED, ...command]);
    await until(`${command[0]} to listen`, () => pod.run("ss", "-Hltn", `sport = ${port}`));
  }
}

async function thousands(lab: Lab, pattern: RegExp, ...command: string[]): Promise<number> {
  return Number(pattern.exec(await lab.client.run(...MEASURED, ...command))?.[1]) / 1000;
}

async function runClients(lab: Lab): Promise<[Measure, number][]> {
  const wrk = ["wrk", "-t1", "-c8", "-d1s", `http://${NEAR}:${http}/`];
  const queries = fileIn(lab, "queries", "web.example A\n");
  const dnsperf = ["dnsperf", "-s", NEAR, "-p", String(dns), "-d", queries, "-l1"];
  // Long enough for each shortcut of the fast path to lapse twice.
  const iperf3 = ["iperf3", "--json", "--time=3", "--client", PROGRAMS_ON_B.clusterIP.IPv4];
  const sent = JSON.parse(await lab.client.run(...MEASURED, ...iperf3)).end.sum_sent;
  return [
    ["wrk", await thousands(lab, /Requests\/sec:\s+(\S+)/, ...wrk)],
    ["dnsperf", await thousands(lab, /Queries per second:\s+(\S+)/, ...dnsperf)],
    ["iperf", sent.bits_per_second / 1e9],
    ["retransmits", sent.retransmits],
  ];
}

export async function measurePrograms(
  all: readonly NodePair[],
  rounds: number,
  record: Recorder,
): Promise<void> {
  progress("wrk, dnsperf and iperf3");
  const pairs = all.filter(({ candidate, cni }) => cni === "routed" && COMPARED.includes(candidate));
  for (const pair of pairs) await startServers(pair);
  await untilIdle();
  for (const round of range(rounds)) {
    for (const { candidate, lab } of rotated(pairs, round)) {
      for (const [measure, value] of await runClients(lab)) record(measure, candidate, value);
    }
  }
}
