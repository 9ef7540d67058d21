// Usage: requests.js ROUNDS URL...
// Asks each URL in turn, on a new connection and with no second try, until the rounds are done or
// standard input says to stop. Prints who answered and what failed.
const http = process.getBuiltinModule("node:http");
const { text } = process.getBuiltinModule("node:stream/consumers");
const { setTimeout: sleep } = process.getBuiltinModule("node:timers/promises");

const LONGEST_RUN_MS = 240_000;
const [rounds, ...urls] = process.argv.slice(2);

const ask = (url) =>
  new Promise((resolve, reject) => {
    const options = { agent: false, signal: AbortSignal.timeout(5000) };
    http.get(url, options, (response) => resolve(text(response))).on("error", reject);
  });

async function main() {
  const report = { answers: {}, failures: [], stopped: false };
  process.stdin.on("data", () => {
    report.stopped = true;
  });
  for (let round = 0; round < rounds && !report.stopped && performance.now() < LONGEST_RUN_MS; round++) {
    for (const url of urls) {
      try {
        const answer = await ask(url);
        report.answers[answer] = (report.answers[answer] ?? 0) + 1;
      } catch (error) {
        report.failures.push(`${new Date().toISOString()} ${url}: ${error.code}`);
      }
    }
    if (round === 0) console.error("started");
    await sleep(50);
  }
  console.log(JSON.stringify(report));
  process.stdin.destroy();
}

void main();
