// Usage: traffic.js URL...
// Asks each URL again and again, on a new socket and with no second try: http://ADDRESS:PORT, or
// dns://SERVER/NAME. Standard input takes commands, one to a line:
//   hold URL...   opens a connection to each, and keeps asking on it
//   report        prints what has happened since the last report, as one line
const { Resolver } = process.getBuiltinModule("node:dns/promises");
const http = process.getBuiltinModule("node:http");
const { createInterface } = process.getBuiltinModule("node:readline");
const { text } = process.getBuiltinModule("node:stream/consumers");
const { setTimeout: sleep } = process.getBuiltinModule("node:timers/promises");

const LONGEST_RUN_MS = 2_400_000;
const TIMEOUT_MS = 5000;

const emptyReport = () => ({ answers: {}, lookups: 0, heldAnswers: 0, failures: [], broken: [] });
let report = emptyReport();
const pending = new Set();

const get = (url, agent) =>
  new Promise((resolve, reject) => {
    const request = http.get(url, { agent, signal: AbortSignal.timeout(TIMEOUT_MS) }, (response) =>
      text(response).then((answer) => resolve({ answer, reused: request.reusedSocket }), reject),
    );
    request.on("error", reject);
  });

async function askOnce(url) {
  const { protocol, host, pathname } = new URL(url);
  if (protocol === "dns:") {
    const resolver = new Resolver({ timeout: TIMEOUT_MS, tries: 1 });
    resolver.setServers([host]);
    await resolver.resolve4(pathname.slice(1));
    report.lookups++;
  } else {
    const { answer } = await get(url, false);
    report.answers[answer] = (report.answers[answer] ?? 0) + 1;
  }
}

/** Returns whether the question was answered. A report waits for the questions that are under way. */
async function attempt(url, list, question) {
  const askedAt = Date.now();
  const outcome = question().then(
    () => true,
    (error) => {
      report[list].push({ url, askedAt, error: error.code ?? error.message });
      return false;
    },
  );
  pending.add(outcome);
  return outcome.finally(() => pending.delete(outcome));
}

async function keepAsking(url) {
  for (;;) {
    await sleep(100 + 300 * Math.random());
    await attempt(url, "failures", () => askOnce(url));
  }
}

async function hold(url) {
  const agent = new http.Agent({ keepAlive: true, maxSockets: 1 });
  const askAgain = async () => {
    if (!(await get(url, agent)).reused) throw new Error("closed");
    report.heldAnswers++;
  };
  if (!(await attempt(url, "failures", () => get(url, agent)))) return;
  do await sleep(500 + 500 * Math.random());
  while (await attempt(url, "broken", askAgain));
  agent.destroy();
}

async function main() {
  setTimeout(() => process.exit(1), LONGEST_RUN_MS);
  for (const url of process.argv.slice(2)) void keepAsking(url);
  for await (const line of createInterface({ input: process.stdin })) {
    const [command, ...urls] = line.split(" ");
    if (command === "hold") {
      for (const url of urls) void hold(url);
      continue;
    }
    await Promise.all(pending);
    console.log(JSON.stringify(report));
    report = emptyReport();
  }
  process.exit();
}

void main();
