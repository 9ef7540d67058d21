/** All that a build offers its users, as a list of names. A later build's list must hold an earlier one's. */
import { readFileSync } from "node:fs";
import { ipv4 } from "../../lab/family.ts";
import type { Lab } from "../../lab/lab.ts";
import type { Service } from "../../lab/objects/service.ts";
import { until } from "../../lab/wait.ts";

/** The path of every field, and the type of each that is not null. */
function fieldsOf(value: unknown, path: string): string[] {
  if (Array.isArray(value)) return [path, ...value.flatMap((item) => fieldsOf(item, `${path}[]`))];
  if (value === null) return [path];
  if (typeof value !== "object") return [path, `${path}: ${typeof value}`];
  return [path, ...Object.entries(value).flatMap(([key, item]) => fieldsOf(item, `${path}.${key}`))];
}

/** The agent of node-a must be of the same build. */
export async function offerOf(
  lab: Lab,
  web: Service,
  checkout: URL,
  build: readonly string[],
): Promise<string[]> {
  const { nodeA } = lab;
  const start = (...words: string[]) => nodeA.spawn([...build, ...words]);
  const json = (...words: string[]) => start(...words, "--bpf-root", nodeA.bpffs, "-o", "json");
  const offer: string[] = [];

  const commands = [
    ...((await start("--help").output()).split("Commands:")[1]?.matchAll(/^ {2}([a-z]+) /gm) ?? []),
  ];
  for (const [, command = ""] of commands.filter(([, name]) => name !== "help")) {
    const flags = (await start(command, "--help").output()).match(/(?<=^ +(-\w, )?)--?[a-z][\w-]*/gm) ?? [];
    offer.push(...flags.map((flag) => `${command} ${flag}`));
  }
  // Those of kube-proxy that are only accepted are not in the help.
  const { ALL_OPTIONS } = await import(new URL("src/config/options.ts", checkout).href);
  for (const { flag, field } of ALL_OPTIONS) offer.push(`run --${flag}`, `configuration ${field}`);
  const schema = JSON.parse(readFileSync(new URL("charts/fairlead/values.schema.json", checkout), "utf8"));
  offer.push(...fieldsOf(schema, "chart").filter((path) => /\.properties\.\w+$/.test(path)));

  const monitor = json("monitor");
  await until(
    "the monitor",
    () => monitor.assertRunning("The monitor") ?? monitor.stderr.includes("Listening"),
  );
  await lab.outside.dial(nodeA.address(ipv4), web.nodePort);
  const event = await until("an event", () => monitor.stdout.split("\n").slice(0, -1)[0]);
  await monitor.stop();
  offer.push(...fieldsOf(JSON.parse(event), "monitor"));
  for (const words of [
    ["status"],
    ["services"],
    ["flows"],
    ["explain", web.name, "--probe"],
    ["doctor", "--cgroup-root", nodeA.cgroup],
  ]) {
    const { stdout, stderr } = await json(...words).ended;
    if (stdout === "") throw new Error(`${words[0]} gave no answer: ${stderr}`);
    offer.push(...fieldsOf(JSON.parse(stdout), words[0] ?? ""));
  }

  // Some metrics appear only once there has been a change.
  await web.update();
  const agent = lab.agent(nodeA);
  for (const route of ["/healthz", "/livez"])
    offer.push(...fieldsOf(JSON.parse((await agent.health(route)).body), route));
  for (const series of (await agent.metrics()).keys()) {
    // What these labels hold is part of the offer, since alert rules select by it.
    offer.push(`metric ${series.replace(/(?<!\b(reason|map))="[^"]*"/g, "")}`);
  }
  return [...new Set(offer)];
}
