/**
 * Usage: queue.js serve PORT MILLISECONDS, or queue.js ask PORT PER_SECOND REQUESTS.
 * The server takes that long over each request, one at a time. The client reads "ADDRESS SEED" lines, and for each sends
 * requests at random times and prints the latency of every one, in milliseconds.
 */
import { connect, createServer } from "node:net";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";

const [job, port, rate, requests] = process.argv.slice(2).map((word, i) => (i ? Number(word) : word));

function serve(milliseconds) {
  let freeAt = 0;
  const answer = (socket) => {
    freeAt = Math.max(freeAt, performance.now()) + milliseconds;
    setTimeout(() => socket.end("."), freeAt - performance.now());
  };
  createServer(answer).listen(port, "0.0.0.0", () => console.log(0));
}

function request(host) {
  const began = performance.now();
  return new Promise((resolve) =>
    connect({ host, port }).once("data", () => resolve(performance.now() - began)),
  );
}

async function ask(host, seed) {
  const latencies = [];
  let [state, at] = [seed + 1, performance.now()];
  for (let i = 0; i < requests; i++) {
    // Lehmer's generator, so that every candidate of a round gets the same arrivals.
    state = (state * 48271) % 0x7fffffff;
    at -= (Math.log(state / 0x7fffffff) * 1000) / rate;
    if (at > performance.now()) await sleep(at - performance.now());
    latencies.push(request(host));
  }
  return Promise.all(latencies);
}

if (job === "serve") {
  serve(rate);
} else {
  console.log(0);
  for await (const line of createInterface(process.stdin)) {
    const [host, seed] = line.split(" ");
    console.log((await ask(host, Number(seed))).join(" "));
  }
}
