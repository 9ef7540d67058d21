import { createSocket } from "node:dgram";
import { once } from "node:events";
import { createServer, isIPv6 } from "node:net";
import { encodeHeader } from "./wire.js";

const RECORD_LIMIT = 100_000;

/** Echoes, unless the client speaks HTTP: people who play in the demo use curl. */
function answer(socket, header, first) {
  if (first.toString("latin1", 0, 5) === "GET /") {
    socket.end(`HTTP/1.0 200 OK\r\nContent-Type: application/json\r\n\r\n${header.toString().trim()}\n`);
    return;
  }
  socket.write(Buffer.concat([header, first]));
  socket.pipe(socket, { end: false });
}

async function listenTcp(address, { name, port, silent, holdOpen }, record) {
  const connections = new Set();
  const server = createServer({ allowHalfOpen: true, noDelay: true }, (socket) => {
    const { remoteAddress, remotePort } = socket;
    connections.add(socket);
    socket.on("close", () => connections.delete(socket));
    socket.on("error", () => {});
    socket.on("data", (bytes) => record("TCP", remoteAddress, remotePort, bytes));
    if (!silent)
      socket.once("data", (first) => answer(socket, encodeHeader(name, remoteAddress, remotePort), first));
    if (!holdOpen) socket.on("end", () => socket.end());
  });
  server.listen({ host: address, port, ipv6Only: isIPv6(address), backlog: 4096 });
  await once(server, "listening");
  return () => {
    for (const socket of connections) socket.destroy();
    server.close();
  };
}

async function listenUdp(address, { name, port, silent }, record) {
  const socket = createSocket(isIPv6(address) ? { type: "udp6", ipv6Only: true } : { type: "udp4" });
  socket.on("message", (bytes, from) => {
    record("UDP", from.address, from.port, bytes);
    if (silent) return;
    socket.send([encodeHeader(name, from.address, from.port), bytes], from.port, from.address, () => {});
  });
  socket.bind(port, address);
  await once(socket, "listening");
  return () => socket.close();
}

export async function serve(options) {
  const received = [];
  const record = (protocol, client, clientPort, bytes) => {
    if (received.length >= RECORD_LIMIT) return;
    received.push({ protocol, client, clientPort, size: bytes.length, text: bytes.toString("utf8", 0, 64) });
  };
  const closers = [];
  const close = () => {
    for (const closer of closers.splice(0)) closer();
  };
  try {
    for (const address of options.tcp) closers.push(await listenTcp(address, options, record));
    for (const address of options.udp) closers.push(await listenUdp(address, options, record));
  } catch (error) {
    close();
    throw error;
  }
  return { received: () => received, close };
}
