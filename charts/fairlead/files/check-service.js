// What `helm test` runs. The pod is its own Service's backend, and dials that over both paths.
import { createSocket } from "node:dgram";
import { once } from "node:events";
import { connect, createServer, isIPv6 } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";

const { FAIRLEAD_TEST_SERVICE_HOST: host, KUBERNETES_SERVICE_HOST, KUBERNETES_SERVICE_PORT } = process.env;
const deadline = Date.now() + 60_000;

function fail(message) {
  console.error(message);
  process.exit(1);
}

async function tcp(address, port, signal) {
  const socket = connect(port, address);
  await once(socket, "connect", { signal }).finally(() => socket.destroy());
}

async function udp(address, port, signal) {
  const socket = createSocket(type);
  socket.send("ping", port, address);
  const [, from] = await once(socket, "message", { signal }).finally(() => socket.close());
  if (from.address !== address) throw new Error(`the reply came from ${from.address}`);
}

async function check(what, dial, address, port) {
  const name = `${what} at ${address}, ${dial.name} port ${port}`;
  for (;;) {
    try {
      await dial(address, port, AbortSignal.timeout(1000));
      return console.log(`ok: ${name}`);
    } catch (error) {
      if (Date.now() > deadline) fail(`No answer from ${name}: ${error.message}. See this node's agent's log, and run fairlead doctor there.`);
      await sleep(250);
    }
  }
}

if (!host) fail("The kubelet had not seen the test's Service when this pod started. Run helm test again.");
const type = isIPv6(host) ? "udp6" : "udp4";
createServer((socket) => socket.on("error", () => {}).end()).listen(8080);
const echo = createSocket(type).bind(8080);
echo.on("message", (data, from) => echo.send(data, from.port, from.address));

await check("the API server", tcp, KUBERNETES_SERVICE_HOST, Number(KUBERNETES_SERVICE_PORT));
await check("a new Service", tcp, host, 80);
await check("a new Service", udp, host, 80);
process.exit(0);
