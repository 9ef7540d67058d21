/** top and monitor, on a node with no flag for them. */
import { randomUUID } from "node:crypto";
import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { beforeAll, expect, it, onTestFinished } from "vitest";
import { cli, cliJson } from "../../lab/cli.ts";
import { addressPort, ipv4 } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import { hooksOf } from "../../lab/hooks.ts";
import { tablesOf } from "../../lab/maps.ts";
import { until } from "../../lab/wait.ts";
import { CLOSED_PORT, SILENT_PORT, silence } from "./support.ts";

const lab = useLab();
const isCounting = () => tablesOf(lab.nodeA).traffic_on.get(0);
const traces = async () => ({
  counting: isCounting(),
  hook: (await hooksOf(lab.nodeA)).some(({ hook }) => hook.includes("sock_ops")),
  rules: (await lab.nodeA.run("nft", "list", "table", "inet", "fairlead")).includes("@traffic"),
  entries: (["traffic", "followed", "conns"] as const).some(
    (name) => !tablesOf(lab.nodeA)[name].entries().next().done,
  ),
});
const NOTHING = { counting: false, hook: false, rules: false, entries: false };
const toPort = (name: string, targetPort: number) =>
  lab.service({
    name,
    type: "LoadBalancer",
    backends: [lab.podOnB],
    ports: [{ port: 80, targetPort }],
    serve: false,
  });

beforeAll(() => silence(lab.podOnB));

it("top shows the one bad backend and connections that were open before it, and leaves nothing on", async () => {
  await lab.podOnA.serve(CLOSED_PORT);
  const web = await toPort("web", CLOSED_PORT);
  await web.setBackends([lab.podOnA, lab.podOnB]);
  const old = await lab.service({ name: "old", type: "LoadBalancer", backends: [lab.podOnB] });
  const sockets = await Promise.all(
    [lab.client, lab.outside].map((host) => host.open(old.loadBalancerIP(ipv4), 80)),
  );
  const ask = () => Promise.all(sockets.map((socket) => socket.ask({ size: 840 })));
  await ask();
  expect(await traces()).toEqual(NOTHING);

  const totals = () => cliJson(lab.nodeA, "top", "--totals=10");
  await totals();
  await lab.agent(lab.nodeA).idle();
  await sleep(500);
  await ask();
  await expect
    .poll(async () => (await totals()).rows, { timeout: 10_000 })
    .toMatchObject([{ service: "default/old", counts: { connections: 0, sent: 1680, received: 1680 } }]);

  const [text, json, live] = [["web", "--for=3"], ["web", "--for=3", "--output=json"], []].map((words) =>
    cli(lab.nodeA, "top", ...words),
  );
  onTestFinished(async () => void (await live?.stop()));
  const done = Promise.all([text?.output(), json?.output()]);
  for (let i = 0; i < 300 && (await Promise.race([done, sleep(20)])) === undefined; i++)
    await lab.client.dial(web.clusterIP(ipv4), 80);
  const [table = "", line = ""] = await done;
  const [bad, good] = [lab.podOnB, lab.podOnA].map((pod) => addressPort(pod.address(ipv4), CLOSED_PORT));
  expect(table.split("\n").slice(0, 4)).toEqual([
    expect.stringMatching(/^BACKEND +NODE .*CONN\/S +FAIL\/S +HANDSHAKE +SENT\/S +RECEIVED\/S +FAILURES/),
    expect.stringMatching(/^all of default\/web .* \d\d% refused$/),
    expect.stringMatching(new RegExp(`^${bad} +node-b .* 100% refused$`)),
    expect.stringMatching(new RegExp(`^${good} +node-a .*[\\d.]+ +0 +[\\d.]+ ms +[\\d.]+ B +[\\d.]+ k?B$`)),
  ]);
  const [whole, first, second] = JSON.parse(line).rows;
  expect(whole.connectionsPerSecond).toBeCloseTo(first.connectionsPerSecond + second.connectionsPerSecond, 0);
  expect(first).toMatchObject({ backend: bad, failuresPerSecond: { refused: first.connectionsPerSecond } });
  await until("the live table", () => /^SERVICE .*\ndefault\/web .*refused/m.test(live?.stdout ?? ""));
  await live?.stop("SIGKILL");
  tablesOf(lab.nodeA).traffic_till.set(0, 0n);
  await expect.poll(traces, { timeout: 10_000 }).toEqual(NOTHING);
  expect(lab.agent(lab.nodeA).complaints).toEqual([]);
});

it("monitor gives each connection one line, with its client, backend and outcome", async () => {
  const services = {
    connected: await lab.service({ name: "connected", type: "LoadBalancer", backends: [lab.podOnB] }),
    refused: await toPort("refused", CLOSED_PORT),
    timeout: await toPort("timeout", SILENT_PORT),
  };
  const [all, failed] = [cli(lab.nodeA, "monitor", "--output=json"), cli(lab.nodeA, "monitor", "--failed")];
  onTestFinished(async () => void (await Promise.all([all.stop(), failed.stop()])));
  await until("the monitors", () => [all, failed].every(({ stderr }) => stderr.includes("Listening")));
  const clients = [
    { host: lab.client, type: "connect", origin: "pod" },
    { host: lab.nodeA, type: "connect", origin: "node" },
    { host: lab.nodeA, type: "flow", origin: "node", bind: lab.nodeA.address(ipv4) },
    { host: lab.outside, type: "flow", origin: "outside" },
  ];
  const dials = Object.entries(services).flatMap(([outcome, web]) =>
    clients.map(async ({ host, type, origin, bind }) => {
      await host.dial(web.loadBalancerIP(ipv4), 80, { timeout: 1300, ...(bind && { bind }) });
      const backend = addressPort(lab.podOnB.address(ipv4), web.ports[0]?.targetPort ?? 0);
      return `default/${web.name} ${type} ${origin} ${backend} ${outcome} ${outcome === "connected"}`;
    }),
  );
  const wanted = (await Promise.all(dials)).sort();
  const events = () =>
    all.stdout
      .split("\n")
      .slice(0, -1)
      .map((line) => JSON.parse(line));
  const lines = () =>
    events().map(
      (e) => `${e.service} ${e.type} ${e.origin} ${e.backend} ${e.outcome} ${e.handshakeSeconds > 0}`,
    );
  await expect.poll(() => lines().sort(), { timeout: 10_000 }).toEqual(wanted);
  for (const { client, origin } of events())
    expect(client).toMatch(origin === "pod" ? `${lab.client.address(ipv4)}:` : /^[\d.]+:\d{4,5}$/);
  await expect
    .poll(() => failed.stdout.match(/\w+$/gm)?.sort())
    .toEqual([...Array(4).fill("refused"), ...Array(4).fill("timeout")]);
});

it("monitor knows by its cgroup the pod whose connect() finds no backend", async () => {
  const [web, uid] = [await lab.service({ backends: [] }), randomUUID()];
  const cgroup = join(lab.client.cgroup, `kubepods-besteffort-pod${uid.replaceAll("-", "_")}.slice`);
  mkdirSync(cgroup);
  const monitor = cli(lab.nodeA, "monitor", "--failed", "--output=json");
  onTestFinished(async () => void (await monitor.stop()));
  await until("the monitor", () => monitor.stderr.includes("Listening"));
  const dial = 'echo $$ >"$0/cgroup.procs"; : >"/dev/tcp/$1/80" || true';
  await lab.client.run("bash", "-c", dial, cgroup, web.clusterIP(ipv4));
  await until("the event", () => monitor.stdout.includes("\n"));
  expect(JSON.parse(monitor.stdout)).toMatchObject({
    outcome: "no_backend",
    client: null,
    clientPodUid: uid,
  });
});

it("top says so if the Service is not known, or no agent can count", async () => {
  const fails = async (...words: string[]) => cli(lab.nodeA, "top", ...words).ended;
  expect(await fails("absent")).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('"default/absent" is not in the maps'),
  });
  await lab.agent(lab.nodeA).stop();
  expect(await fails()).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("The agent is not running"),
  });
  tablesOf(lab.nodeA).traffic_till.set(0, 0n);
  await lab.startAgent(lab.nodeA);
  await expect.poll(traces, { timeout: 10_000 }).toEqual(NOTHING);
});
