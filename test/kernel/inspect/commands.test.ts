import { beforeAll, describe, expect, it } from "vitest";
import { fairlead } from "../../lab/agent.ts";
import { cli, cliJson } from "../../lab/cli.ts";
import { ipv4, ipv6 } from "../../lab/family.ts";
import { useLab } from "../../lab/fixtures.ts";
import { load } from "../../lab/load/load.ts";
import { tablesOf } from "../../lab/maps.ts";
import type { Service } from "../../lab/objects/service.ts";
import type { Process } from "../../lab/process.ts";
import { until } from "../../lab/wait.ts";

const lab = useLab();
const command = () => `${fairlead.join(" ")} --bpf-root ${lab.nodeA.bpffs}`;

describe("monitor", () => {
  async function listen(...flags: string[]) {
    const monitor = cli(lab.nodeA, "monitor", "-o", "json", ...flags);
    await until(
      "the monitor",
      () => monitor.assertRunning("The monitor") ?? monitor.stderr.includes("Listening"),
    );
    return monitor;
  }
  const eventsOf = (monitor: Process) =>
    monitor.stdout
      .split("\n")
      .slice(0, -1)
      .map((line) => JSON.parse(line));

  it("shows connections, flows, moves and drops of the Service that is asked for", async () => {
    const web = await lab.service({ name: "watched", backends: [lab.podOnB] });
    const monitor = await listen("--service", "watched");
    await lab.client.dial(web.clusterIP(ipv4), 80);
    const socket = await lab.client.open(web.clusterIP(ipv6), 80, { protocol: "UDP" });
    for (const backends of [[lab.podOnB], [lab.podOnA], []]) {
      await web.setBackends(backends);
      await socket.ask();
    }
    await until("four events", () => eventsOf(monitor).length >= 4);
    expect(await monitor.stop("SIGINT")).toMatchObject({ code: 0 });
    const client = `[${lab.client.address(ipv6)}]:${socket.local.port}`;
    expect(eventsOf(monitor)).toMatchObject([
      {
        type: "connect",
        service: "default/watched",
        origin: "pod",
        frontend: `${web.clusterIP(ipv4)}:80`,
        backend: "10.244.2.2:8080",
      },
      { type: "flow", protocol: "udp", client, backend: "[fd00:10:244:2::2]:8080" },
      { type: "move", client, backend: "[fd00:10:244:1::2]:8080" },
      { type: "drop", client, reason: "no_backend" },
    ]);
  });

  it("says how many events it lost, and makes none when nobody listens", async () => {
    const web = await lab.service({ type: "NodePort" });
    const flood = () => load(lab.outside, "flood-udp", lab.nodeA.address(ipv4), web.nodePort, 6000);
    const monitor = await listen("--type", "drop");
    monitor.child.kill("SIGSTOP");
    await flood();
    monitor.child.kill("SIGCONT");
    const { count } = await until("the loss", () => eventsOf(monitor).find(({ type }) => type === "lost"));
    expect(count).toBeGreaterThan(3000);
    await monitor.stop();

    const lost = () => tablesOf(lab.nodeA).monitor.get(1);
    const before = lost();
    await flood();
    expect(lost()).toBe(before);
  });

  it("gives every event to each of several, while others are stopped, killed or ended", async () => {
    const web = await lab.service({ name: "shared", type: "NodePort" });
    const start = () => listen("--type", "drop", "--service", "shared");
    const [first, second, stopped, killed, ended] = await Promise.all([
      start(),
      start(),
      start(),
      start(),
      start(),
    ]);
    const drops = (monitor: Process) => eventsOf(monitor).filter(({ type }) => type === "drop");
    const refused = (monitor: Process) => drops(monitor).filter(({ reason }) => reason === "no_backend");
    const counted = () => [...tablesOf(lab.nodeA).drops.entries()].reduce((sum, [, n]) => sum + Number(n), 0);
    const before = counted();
    stopped.child.kill("SIGSTOP");
    await killed.stop("SIGKILL");
    // In all, more than twice what the ring holds. A refusal that is rate-limited makes a second event.
    for (let round = 1; round <= 15; round++) {
      if (round === 6) await ended.stop();
      await load(lab.outside, "flood-udp", lab.nodeA.address(ipv4), web.nodePort, 400);
      await until("the events", () => [first, second].every((each) => refused(each).length >= 400 * round));
    }
    const total = counted() - before;
    await until("the last event", () => [first, second].every((each) => drops(each).length >= total));
    const clients = (monitor: Process) => eventsOf(monitor).map(({ client }) => client);
    expect(clients(first)).toHaveLength(total);
    expect(clients(second)).toEqual(clients(first));

    stopped.child.kill("SIGCONT");
    const { count } = await until("the loss", () => eventsOf(stopped).find(({ type }) => type === "lost"));
    expect(drops(stopped).map(({ client }) => client)).toEqual(clients(first).slice(count));
    await Promise.all([first, second, stopped].map((monitor) => monitor.stop()));
  });

  it("keeps the programs reporting until the last one ends", async () => {
    const lease = () => tablesOf(lab.nodeA).monitor.get(0);
    const [first, last] = await Promise.all([listen(), listen()]);
    last.child.kill("SIGSTOP");
    await first.stop();
    expect(lease()).toBeGreaterThan(0n);
    last.child.kill("SIGCONT");
    await last.stop();
    expect(lease()).toBe(0n);
  });

  it.each([
    ["its reader has gone", "MONITOR 2>&1 | head -1", 0],
    ["its input closes", "sleep 3 | MONITOR 2>&1", 0],
    ["it is told to, if its input was closed from the start", "true | MONITOR 2>&1", 124],
  ])("ends with no event once %s", async (_, line, code) => {
    const script = line.replace("MONITOR", `timeout 6 ${command()} monitor --type move`);
    expect(await lab.nodeA.spawn(["bash", "-o", "pipefail", "-c", script]).ended).toMatchObject({
      code,
      stdout: expect.stringContaining("Listening"),
    });
  });
});

describe("with the agent stopped", () => {
  let web: Service;
  beforeAll(async () => {
    const down = { host: lab.podOnA, conditions: { ready: false, serving: false } };
    web = await lab.service({
      name: "web",
      type: "NodePort",
      internalTrafficPolicy: "Local",
      backends: [lab.podOnB, down],
    });
    expect(await cliJson(lab.nodeA, "status")).toMatchObject({ agentRunning: true });
    await lab.agent(lab.nodeA).stop();
    const socket = await lab.outside.open(lab.nodeA.address(ipv4), web.nodePort);
    await socket.ask();
    await lab.outside.dial(lab.nodeA.address(ipv6), web.nodePort, { protocol: "UDP" });
    await lab.nodeA.dial("127.0.0.1", web.nodePort);
    await lab.client.dial(web.clusterIP(ipv4), 80);
  });

  it("status shows the hooks, the last sync, map use and drops", async () => {
    const status = await cliJson(lab.nodeA, "status");
    expect(status).toMatchObject({
      agentRunning: false,
      layout: 3,
      drops: { no_local_backend: 1, source_range: 0 },
    });
    expect(Math.abs(Date.now() - Date.parse(status.lastSync))).toBeLessThan(60_000);
    expect(status.socketHooks.filter(({ cgroupId }: { cgroupId: number }) => cgroupId > 0)).toHaveLength(4);
    const frontends = [...tablesOf(lab.nodeA).frontends.entries()].length;
    expect(status.maps).toContainEqual({
      name: "fl_frontends",
      entries: frontends,
      maxEntries: 262144,
      flag: "--max-frontends",
    });
    const text = await cli(lab.nodeA, "status").output();
    expect(text).toMatch(/^eth0 +uplink +(tcx|clsact)\b/m);
    expect(text).toMatch(/^no_local_backend +1$/m);
  });

  it("uses colour only on a terminal", async () => {
    const ESCAPE = "\u001b[";
    expect(await cli(lab.nodeA, "status").output()).not.toContain(ESCAPE);
    expect(
      await lab.nodeA.run(
        "env",
        "-u",
        "NO_COLOR",
        "TERM=xterm",
        "script",
        "-qec",
        `${command()} status`,
        "/dev/null",
      ),
    ).toContain(ESCAPE);
  });
});

it.each(["status", "services", "flows", "explain", "monitor"])(
  "%s has examples in its help",
  async (name) => {
    expect(await cli(lab.nodeA, name, "--help").output()).toMatch(
      new RegExp(`--bpf-root.*Examples:\\n  fairlead ${name}`, "s"),
    );
  },
);
