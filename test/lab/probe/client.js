import { createSocket } from "node:dgram";
import { once } from "node:events";
import { connect, isIPv6 } from "node:net";
import { decodeHeader, HEADER_SIZE, payloadOf } from "./wire.js";

/** Lets one caller at a time wait for something that a socket's events bring about. */
class Waiter {
  #check = () => {};

  wake = () => this.#check();

  wait(timeout, poll) {
    return new Promise((resolve) => {
      const finish = (result) => {
        clearTimeout(timer);
        if (this.#check === check) this.#check = () => {};
        resolve(result);
      };
      const check = () => {
        const result = poll();
        if (result) finish(result);
      };
      // After a stall, timers run before reads. An answer that is already here still counts.
      const timer = setTimeout(() => setImmediate(finish, { error: "timeout" }), timeout);
      this.#check = check;
      check();
    });
  }
}

async function openTcp({ address, port, bind, bindPort, timeout }) {
  const waiter = new Waiter();
  const socket = connect({
    host: address,
    port,
    localAddress: bind,
    localPort: bindPort,
    noDelay: true,
    allowHalfOpen: true,
  });
  const chunks = [];
  let [sent, received] = [0, 0];
  let peer, header, failure;
  const fail = (error) => {
    failure ??= { error };
    waiter.wake();
  };
  socket.on("connect", () => {
    peer = { peer: socket.remoteAddress, peerPort: socket.remotePort };
    waiter.wake();
  });
  socket.on("data", (bytes) => {
    chunks.push(bytes);
    received += bytes.length;
    waiter.wake();
  });
  socket.on("error", (error) => fail(error.code));
  socket.on("end", () => fail("closed"));

  const opened = await waiter.wait(timeout, () => peer ?? failure);
  if (opened.error) {
    socket.destroy();
    return opened;
  }

  const write = (options) => {
    const payload = payloadOf(options);
    sent += payload.length;
    socket.write(payload);
    if (options.halfClose) socket.end();
    return payload;
  };
  const answerTo = (payload) => {
    if (received < HEADER_SIZE + sent) return failure;
    const bytes = Buffer.concat(chunks.splice(0));
    header ??= decodeHeader(bytes);
    return bytes.subarray(-payload.length).equals(payload) ? { ...header, ...peer } : { error: "corrupt" };
  };
  return {
    local: { address: socket.localAddress, port: socket.localPort },
    ask(options) {
      const payload = write(options);
      return waiter.wait(options.timeout, () => answerTo(payload));
    },
    send(options) {
      write(options);
      return failure ?? {};
    },
    halfClose: () => void socket.end(),
    reset: () => void socket.resetAndDestroy(),
    close: () => void socket.destroy(),
  };
}

/** Undefined for the late answer to an earlier datagram. */
function matchDatagram(payload, bytes, from) {
  const echo = bytes.subarray(HEADER_SIZE);
  if (!echo.subarray(0, 16).equals(payload.subarray(0, 16))) return undefined;
  if (!echo.equals(payload)) return { error: "corrupt" };
  return { ...decodeHeader(bytes), peer: from.address, peerPort: from.port };
}

async function openUdp({ address, port, bind, bindPort, sharePort = false, connected = true }) {
  const waiter = new Waiter();
  const socket = createSocket({ type: isIPv6(address) ? "udp6" : "udp4", reuseAddr: sharePort });
  try {
    socket.bind(bindPort ?? 0, bind);
    await once(socket, "listening");
    if (connected) {
      socket.connect(port, address);
      await once(socket, "connect");
    }
  } catch (error) {
    socket.close();
    return { error: error.code };
  }

  let question, result;
  const settle = (outcome) => {
    result ??= outcome;
    waiter.wake();
  };
  socket.on("error", (error) => settle({ error: error.code }));
  socket.on("message", (bytes, from) => settle(question && matchDatagram(question, bytes, from)));

  const write = (payload, options) =>
    new Promise((resolve) => {
      const to = connected ? [] : [options.port ?? port, options.address ?? address];
      socket.send(payload, ...to, (error) => resolve(error ? { error: error.code } : {}));
    });
  return {
    local: socket.address(),
    async ask(options) {
      [question, result] = [payloadOf(options), undefined];
      const written = await write(question, options);
      return written.error ? written : waiter.wait(options.timeout, () => result);
    },
    send: (options) => write(payloadOf(options), options),
    close: () => void socket.close(),
  };
}

export function open(options) {
  return options.protocol === "UDP" ? openUdp(options) : openTcp(options);
}

export async function dial(options) {
  const socket = await open(options);
  if (socket.error) return socket;
  const answer = await socket.ask(options);
  socket.close();
  return answer;
}
