// Holds the sockets of one lab host, since a socket belongs to the namespace and cgroup that it was
// made in. Plain JavaScript, because a lab starts several of these and a loader would triple the wait.
import { once } from "node:events";
import { get } from "node:http";
import { connect, createServer } from "node:net";
import { pipeline } from "node:stream";
import { text } from "node:stream/consumers";
import { dial, open } from "./client.js";
import { serve } from "./server.js";

const handles = new Map();
let lastHandle = 0;

function keep(object) {
  if (object.error) return object;
  handles.set(++lastHandle, object);
  return { handle: lastHandle, local: object.local };
}

const operations = {
  dial,
  open: async (options) => keep(await open(options)),
  serve: async (options) => keep(await serve(options)),

  invoke({ handle, method, options }) {
    const object = handles.get(handle);
    if (method !== "close" && method !== "reset") return object[method](options);
    const result = object?.[method]();
    handles.delete(handle);
    return result;
  },

  async fetch({ url, timeout }) {
    try {
      const [response] = await once(
        get(url, { agent: false, signal: AbortSignal.timeout(timeout) }),
        "response",
      );
      return { status: response.statusCode, headers: response.headers, body: await text(response) };
    } catch (error) {
      return { status: 0, headers: {}, body: "", error: error.code === "ABORT_ERR" ? "timeout" : error.code };
    }
  },

  async relay({ path, address, port }) {
    const server = createServer((socket) => {
      pipeline(socket, connect({ host: address, port, noDelay: true }), socket, () => {});
    });
    await once(server.listen(path), "listening");
  },
};

process.on("message", async ({ id, operation, options }) => {
  try {
    process.send({ id, result: await operations[operation](options) });
  } catch (error) {
    process.send({ id, failure: error.message });
  }
});
process.on("disconnect", () => process.exit());
